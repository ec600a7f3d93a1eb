"""Joins issues that are one matter: the same fault, in the same rows, of several columns."""

from dataclasses import replace

from askew._core.issues import Issue, concatenate_cells
from askew.tables.checks.hashing import find_keys
from askew.tables.checks.wording import join_names

MIN_SHARED_FRACTION = 0.8  # Of an issue's rows, that another column must have for its issue to be joined.
MAX_COMPARED_ISSUES = 100  # The gravest issues with one fault, which can take in later ones.


def merge_issues(issues: list[Issue], faults: list[tuple[str, str]]) -> list[Issue]:
    """Return `issues` in their order, each with the later ones of equal fault whose rows it contains."""
    groups: list[list[Issue]] = []
    groups_by_fault: dict[tuple[str, str], list[list[Issue]]] = {}
    for issue, fault in zip(issues, faults, strict=True):
        candidates = groups_by_fault.setdefault(fault, [])
        if group := next((g for g in candidates[:MAX_COMPARED_ISSUES] if _contains_rows(g[0], issue)), None):
            group.append(issue)
        else:
            groups.append([issue])
            candidates.append(groups[-1])
    return [_join_group(*group) for group in groups]


def _contains_rows(issue: Issue, other: Issue) -> bool:
    return (
        bool(issue.columns and other.columns)
        and MIN_SHARED_FRACTION * issue.row_count <= other.row_count == len(other.rows) <= issue.row_count
        and bool((find_keys(issue.rows, other.rows) >= 0).all())
    )


def _join_group(first: Issue, *others: Issue) -> Issue:
    if not others:
        return first
    extent = "" if all(other.row_count == first.row_count for other in others) else "most of "
    rows = "that row" if first.row_count == 1 else f"{extent}these rows"
    names = [*dict.fromkeys(other.columns[0] for other in others if other.columns[0] != first.columns[0])]
    return replace(
        first,
        columns=tuple(dict.fromkeys(name for issue in (first, *others) for name in issue.columns)),
        summary=f"{first.summary}; in {rows}, the same goes for {join_names(names)}"
        if names
        else first.summary,
        cells=concatenate_cells([issue.cells for issue in (first, *others)]),
    )
