"""The commands `gatekeeper policy check` and `gatekeeper policy test`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import quote

import typer

from gatekeeper.cli.options import FORMAT, Exit, pairs, print_json
from gatekeeper.cli.policy_options import Params
from gatekeeper.cli.policy_shared import Files, counted, policy_files
from gatekeeper.policy import PolicyError, Problem, load
from gatekeeper.policy.errors import printable
from gatekeeper.review.testing import ExpectationResult, run_tests

if TYPE_CHECKING:
    from gatekeeper.review.lint import Finding


def check(
    files: Files,
    params: Params = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    gateway: Annotated[
        bool, typer.Option("--gateway", help="Load as a gateway does, where params are untrusted.")
    ] = False,
    output: Annotated[Literal["text", "json", "sarif"], FORMAT] = "text",
) -> None:
    """Report errors and risks. Exit 1 on an error, 2 if a file does not load."""
    from gatekeeper.review.lint import Finding, lint
    from gatekeeper.review.samples import TooComplex

    given = pairs(params, "--param")
    shared = len(files) > 1 or files[0].is_dir()
    files, unlisted = _expanded(files)
    # A finding in a file that several policies include is reported once.
    found = {Finding("error", "invalid", problem): Path(problem.where) for problem in unlisted}
    for file in files:
        try:
            values = _gateway_params(file, given) if gateway else given
            ignored: list[Problem] = []
            findings = lint(load(file, values, spare_params=shared, ignored=ignored), ignored)
        except PolicyError as error:
            findings = [Finding("error", "invalid", problem) for problem in error.problems]
        except TooComplex as error:
            findings = [Finding("error", "too-complex", Problem(str(file), str(error)))]
        for finding in findings:
            found.setdefault(finding, file)
    errors = [finding.code for finding in found if finding.level == "error"]

    if output == "sarif":
        print_json(_sarif(found))
    elif output == "json":
        described = [_described(finding, file) for finding, file in found.items()]
        warnings = len(found) - len(errors)
        print_json({"errors": len(errors), "warnings": warnings, "findings": described})
    else:
        for level, code, problem in found:
            print(f"{problem._replace(cause=f'{level}: {problem.cause}')} [{code}]")
        warned = counted(len(found) - len(errors), "warning")
        print(f"{counted(len(files), 'file')} checked: {counted(len(errors), 'error')}, {warned}")

    if "invalid" in errors:
        raise typer.Exit(Exit.BAD_INPUT)
    if set(errors) == {"too-complex"}:
        raise typer.Exit(Exit.INCONCLUSIVE)
    if errors or (strict and found):
        raise typer.Exit(Exit.DOES_NOT_HOLD)


def _expanded(paths: list[Path]) -> tuple[list[Path], list[Problem]]:
    files, problems = [], []
    for path in paths:
        try:
            files += policy_files(path)
        except PolicyError as error:
            problems += error.problems
    return files, problems


def _gateway_params(file: Path, given: dict[str, str]) -> dict[str, str]:
    """Makes a sandbox's policy with the gateway's code, and returns the params that it took.

    A param that is not given gets a generic value. Raises PolicyError where a gateway would.
    """
    from gatekeeper.control.catalog import CatalogEntry, read_template
    from gatekeeper.control.records import PolicyInputs
    from gatekeeper.review.param_values import generic_values
    from gatekeeper.review.versions import PolicyVersion

    named, version = CatalogEntry(read_template(file)), PolicyVersion(file)
    generic = generic_values(dict.fromkeys(version.params), version.text, version.accepts).values
    values = {name: value for name, value in generic.items() if value} | given
    own = {name: value for name, value in values.items() if name in version.params}
    named.policy(PolicyInputs(file.stem, tuple(sorted(own.items()))))
    return values


def _place(where: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.*):(\d+)", where, re.DOTALL)
    return (match[1], int(match[2])) if match else (where, None)


def _described(finding: "Finding", policy: Path) -> dict[str, Any]:
    where, cause, fix = finding.problem
    file, line = _place(where)
    about = {"level": finding.level, "code": finding.code, "policy": str(policy)}
    return {**about, "file": file, "line": line, "cause": cause, "fix": fix}


def _sarif(found: dict["Finding", Path]) -> dict[str, Any]:
    from gatekeeper.review.lint import CODES

    results = []
    for (level, code, problem), policy in found.items():
        file, line = _place(problem.where)
        text = f"{problem.cause}. {problem.fix}".rstrip()
        if file.startswith("preset:"):  # A preset is not in the repository, so this names its user.
            file, line, text = str(policy), None, str(problem)
        path = Path(file)
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
        place = {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}
        message = {"text": printable(text)}
        locations = [{"physicalLocation": place}]
        results.append({"ruleId": code, "level": level, "message": message, "locations": locations})
    rules = [{"id": code, "shortDescription": {"text": text}} for code, text in CODES.items()]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": {"name": "gatekeeper", "rules": rules}}, "results": results}],
    }


type _Suite = tuple[Path, list[ExpectationResult], list[Problem]]


def test(
    files: Files,
    params: Params = None,
    output: Annotated[Literal["text", "json", "junit"], FORMAT] = "text",
) -> None:
    """Run each policy's own tests. Exit 1 if one fails, 3 if a file has none."""
    given = pairs(params, "--param")
    shared = len(files) > 1 or files[0].is_dir()
    files, unlisted = _expanded(files)
    suites: list[_Suite] = [(Path(problem.where), [], [problem]) for problem in unlisted]
    for file in files:
        try:
            policy = load(file, given, spare_params=shared)
            suites.append((file, run_tests(policy), []))
        except PolicyError as error:
            suites.append((file, [], error.problems))
    outcomes = [outcome for _, outcomes, _ in suites for outcome in outcomes]
    failed = [outcome for outcome in outcomes if not outcome.passed]
    problems = [problem for _, _, problems in suites for problem in problems]
    untested = [str(file) for file, ran, broken in suites if not ran and not broken]

    if output == "junit":
        print(_junit(suites))
    elif output == "json":
        tests = [
            {"test": str(test), "where": test.where, "passed": passed, "detail": detail}
            for test, passed, detail in outcomes
        ]
        totals = {"passed": len(outcomes) - len(failed), "failed": len(failed)}
        gaps = {"errors": list(map(str, problems)), "untested": untested}
        print_json({**totals, **gaps, "tests": tests})
    else:
        for problem in problems:
            print(problem)
        for case, _, detail in failed:
            print(printable(f"{case.where}: failed: {case}"), printable(detail), sep="\n  ")
        for name in untested:
            print(printable(f"{name} has no tests"))
        unread = sum(bool(broken) for _, _, broken in suites)
        unloaded = f", {counted(unread, 'file')} did not load" if unread else ""
        print(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed{unloaded}")
    if problems:
        raise typer.Exit(Exit.BAD_INPUT)
    if failed or untested:
        raise typer.Exit(Exit.DOES_NOT_HOLD if failed else Exit.INCONCLUSIVE)


def _junit(suites: list[_Suite]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites", name="gatekeeper policy test")
    for file, outcomes, problems in suites:
        name = printable(str(file))
        suite = SubElement(root, "testsuite", name=name, errors=str(int(bool(problems))))
        suite.set("tests", str(1 if problems else len(outcomes)))
        suite.set("failures", str(sum(not outcome.passed for outcome in outcomes)))
        if problems:
            case = SubElement(suite, "testcase", classname=name, name="the policy loads")
            SubElement(case, "error", message=str(problems[0])).text = str(PolicyError(problems))
        for expected, passed, detail in outcomes:
            case = SubElement(suite, "testcase", classname=name, name=printable(str(expected)))
            if not passed:
                failure = SubElement(case, "failure", message=printable(detail))
                failure.text = printable(f"{expected.where}: {detail}")
    indent(root)
    return str(tostring(root, encoding="us-ascii", xml_declaration=True), "ascii")
