"""Grade whether one target can run another's binary code. The relation is not symmetric."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

from gpucaps.fast_typing import Any, Literal, NamedTuple
from gpucaps.targets.database import (
    find_target,
    get_all_targets,
    load_curated_data,
    load_user_targets,
)
from gpucaps.targets.model import Target
from gpucaps.targets.names import parse_release

type Grade = Literal["safe", "likely", "risky", "unknown", "unsafe"]
GRADES: tuple[Grade, ...] = ("safe", "likely", "risky", "unknown", "unsafe")  # best first


class Verdict(NamedTuple):
    donor: str
    grade: Grade
    reasons: tuple[str, ...]  # most severe first
    min_rocm: tuple[int, ...] | None = None  # the oldest ROCm release that supports the override
    variables: tuple[tuple[str, str], ...] = ()  # environment variables that the override requires


class _GradedReason(NamedTuple):
    grade: Grade
    text: str
    min_rocm: tuple[int, ...] | None = None
    variables: tuple[tuple[str, str], ...] = ()


@cache
def grade_donor(device: str, donor: str) -> Verdict:
    """Grade whether target `device` can run binary code compiled for target `donor`."""
    reasons = sorted(_iter_reasons(device, donor), key=lambda reason: -GRADES.index(reason.grade))
    return Verdict(
        donor,
        reasons[0].grade,
        tuple(reason.text for reason in reasons),
        max((reason.min_rocm for reason in reasons if reason.min_rocm), default=None),
        tuple(variable for reason in reasons for variable in reason.variables),
    )


@cache
def rank_donors(device: str) -> tuple[Verdict, ...]:
    """Return the safe, likely and risky donors of `device`, best grade first.

    Donors of one grade are ordered by the number of instruction sets that they leave unused.
    """
    target = find_target(device)
    if target is None or target.is_generic:
        return ()
    donors = [
        donor
        for donor in get_all_targets().values()
        if donor.major == target.major and donor is not target and not donor.is_generic
    ]
    donors.sort(key=lambda donor: count_unused_instruction_sets(device, donor.name))
    verdicts = [grade_donor(device, donor.name) for donor in donors]
    return tuple(
        candidate for grade in GRADES[:3] for candidate in verdicts if candidate.grade == grade
    )


def count_unused_instruction_sets(device: str, donor: str) -> int:
    """Count the instruction sets of `device` that code compiled for `donor` does not use.

    Both targets must be in the database.
    """
    return len(_get_instruction_features(device) - _get_instruction_features(donor))


def is_source_compatible(device: str, donor: str) -> bool:
    """Return whether source written for `donor` works when compiled natively for `device`.

    The register file and the workarounds are ignored, because the compiler handles them.
    """
    target, donor_target = find_target(device), find_target(donor)
    if target is None or donor_target is None or target.major != donor_target.major:
        return False
    reasons = chain(
        _check_instructions(target, donor_target), _iter_curated_exceptions(target, donor_target)
    )
    return target is donor_target or all(reason.grade in ("safe", "likely") for reason in reasons)


def _iter_reasons(device: str, donor: str) -> Iterator[_GradedReason]:
    target, donor_target = find_target(device), find_target(donor)
    if target is None or donor_target is None:
        yield _GradedReason("unknown", _explain_unknown_target(donor if target else device))
    elif target is donor_target:
        yield _GradedReason("safe", f"the code is native to {device}")
    elif target.major != donor_target.major:
        yield _GradedReason(
            "unsafe",
            f"{device} ({target.family}) and {donor} ({donor_target.family}) "
            "encode instructions differently",
        )
    elif donor_target.is_generic:
        if device in donor_target.members:
            yield _GradedReason("safe", f"{donor} covers {device}, with no override")
        else:
            yield _GradedReason("unsafe", f"{donor} covers only {', '.join(donor_target.members)}")
    else:
        exceptions = list(_iter_curated_exceptions(target, donor_target))
        yield from exceptions
        if not any(reason.grade == "unknown" for reason in exceptions):
            yield from _check_instructions(target, donor_target)
            yield from _check_workarounds(target, donor_target)
            yield from _check_register_file(target, donor_target)
        for name in load_user_targets().keys() & {device, donor}:
            yield _GradedReason(
                "likely", f"{name}'s features come from the user-defined targets file"
            )


def _explain_unknown_target(name: str) -> str:
    if retired := load_curated_data()["retired"].get(name):
        return f"{name} is a retired name for {retired['now']}"
    return f"{name} is not in the database"


@cache
def _get_feature_rules() -> Mapping[str, Any]:
    return dict(load_curated_data()["llvm_features"])


@cache
def _get_instruction_features(name: str) -> frozenset[str]:
    """Return the LLVM features of target `name` that count as instruction sets.

    A feature that `curated.json` does not classify counts, so a new one can only lower a grade.
    """
    target, rules = get_all_targets()[name], _get_feature_rules()
    return target.llvm_features.difference(
        target.workarounds, rules["neutral"]["names"], rules["conventions"]["names"]
    )


def _check_instructions(target: Target, donor: Target) -> Iterator[_GradedReason]:
    rules = _get_feature_rules()
    missing = set(_get_instruction_features(donor.name) - _get_instruction_features(target.name))
    for feature, substitute in rules["stand_ins"].items():
        if feature in missing and substitute["by"] in target.llvm_features:
            missing.remove(feature)
            yield _GradedReason("risky", substitute["reason"])
    if missing:
        missing_names = (donor.features - target.features) or missing
        yield _GradedReason(
            "unsafe",
            f"{target.name} lacks instructions of {donor.name}: {_format_names(missing_names)}",
        )
    elif unused_features := target.features - donor.features:
        yield _GradedReason(
            "safe", f"{donor.name} code does not use: {_format_names(unused_features)}"
        )
    else:
        yield _GradedReason(
            "safe", f"{target.name} has every instruction that {donor.name} code uses"
        )
    differing = target.llvm_features ^ donor.llvm_features
    if conventions := differing.intersection(rules["conventions"]["names"]):
        yield _GradedReason(
            "unsafe",
            f"{target.name} and {donor.name} have different register or scratch conventions: "
            f"{_format_names(conventions)}",
        )


def _check_workarounds(target: Target, donor: Target) -> Iterator[_GradedReason]:
    missing = set()
    for workaround in sorted(target.workarounds - donor.workarounds):
        waiver = _get_feature_rules()["waivers"].get(workaround)
        if waiver and waiver.get("unless") not in donor.llvm_features:
            yield _GradedReason(
                "likely", f"{donor.name} code lacks {workaround}, {waiver['reason']}"
            )
        else:
            missing.add(workaround)
    if missing:
        text = (
            f"{donor.name} code lacks workarounds that {target.name} needs: "
            f"{_format_names(missing)}"
        )
        yield _GradedReason("unsafe", text)
    for mode in ("xnack", "sramecc"):
        if getattr(target, mode) and not getattr(donor, mode):
            yield _GradedReason("risky", f"{donor.name} code is not compiled for {mode} enabled")


def _check_register_file(target: Target, donor: Target) -> Iterator[_GradedReason]:
    sizes = f"{donor.name} code assumes {donor.vgprs} VGPRs, {target.name} has {target.vgprs}"
    if donor.vgprs > target.vgprs:
        yield _GradedReason("risky", f"{sizes}: large kernels cannot launch")
    elif donor.vgprs < target.vgprs:
        release = load_curated_data()["runtime"]["keeps_true_save_area"]["since"]
        text = f"{sizes}: before ROCm {release} the override makes the wave save area too small"
        yield _GradedReason("likely", text, min_rocm=parse_release(release))


def _iter_curated_exceptions(target: Target, donor: Target) -> Iterator[_GradedReason]:
    for exception in load_curated_data()["exceptions"]:
        if target.name in exception["devices"] and target is not donor:
            variables = tuple(exception.get("variables", {}).items())
            yield _GradedReason(exception["grade"], exception["reason"], variables=variables)


def _format_names(names: frozenset[str] | set[str], max_count: int = 6) -> str:
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(sorted(names)[:max_count]) + suffix
