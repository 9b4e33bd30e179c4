"""Writes JUnit XML, with a suite for each environment, target and mode, and a test for each cell."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from xml.etree.ElementTree import Element, SubElement, tostring

from triton_compat.core.model import Result, Results
from triton_compat.core.ordering import environments_in_order
from triton_compat.core.wording import first_line

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
LONGEST_TEXT = 2000


def render(results: Results) -> str:
    suites: dict[str, dict[tuple[str, str], list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results.results:
        suites[result.environment][result.target, result.mode].append(result)
    parts = ['<?xml version="1.0" encoding="utf-8"?>', '<testsuites name="triton-compat">']
    for environment in environments_in_order(results):
        for (target, mode), cells in suites[environment.id].items():
            name = f"{environment.column}, {target}, {mode}"
            parts.append(_suite(name, [_test(result, name) for result in cells]))
    if gates := _gates(results):
        parts.append(_suite("triton-compat", gates))
    return "\n".join([*parts, "</testsuites>"])


def _suite(name: str, tests: list[Element]) -> str:
    counts = Counter(child.tag for test in tests for child in test)
    suite = Element(
        "testsuite",
        name=name,
        tests=str(len(tests)),
        failures=str(counts["failure"]),
        errors=str(counts["error"]),
        skipped=str(counts["skipped"]),
        time=f"{sum(float(test.get('time', 0)) for test in tests):.3f}",
    )
    suite.extend(tests)
    return NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], tostring(suite, encoding="unicode"))


def _test(result: Result, suite: str) -> Element:
    # Many readers ignore suites, and would take one case's cells for repeats of one test.
    file, _, name = result.case.partition("::")
    test = Element("testcase", classname=file, name=f"{name or file} ({suite})", time=f"{result.seconds:.3f}")
    lines = [result.failure.message] if result.failure else []
    if result.failure and (source := result.failure.source):
        lines.append(f"{source.file}:{source.line}: {source.text}")
    text = "\n".join([*lines, *result.notes])[:LONGEST_TEXT]
    message = f"{result.verdict}: {first_line(text)}".removesuffix(": ")
    if result.standing == "fails":
        tag = "error" if result.verdict == "error" else "failure"
        SubElement(test, tag, type=result.verdict, message=message).text = text
    elif result.standing == "unknown":
        SubElement(test, "skipped", message=message)
    elif result.verdict != "passed":
        SubElement(test, "system-out").text = message
    return test


def _gates(results: Results) -> list[Element]:
    """Return a test for all that decides the exit code, so that this file alone never shows a failed run as green."""
    tests = []

    def add(name: str, outcome: str | None, lines: list[str]) -> None:
        tests.append(Element("testcase", classname="triton-compat", name=name))
        if outcome is not None:
            SubElement(tests[-1], outcome, message=first_line(lines[0])).text = "\n".join(lines)[:LONGEST_TEXT]

    if results.incomplete:
        add("the run is complete", "error", results.incomplete)
    if comparison := results.comparison:
        regressed = [f"regressed: {each.case}" for each in comparison.differences if each.change == "regressed"]
        add("--baseline", None if comparison.met else "failure", [*dict.fromkeys(regressed), *comparison.notes])
    for gate in results.gates:
        outcome = "error" if gate.no_answer else {True: None, False: "failure", None: "skipped"}[gate.met]
        add(gate.option, outcome, gate.notes)
    return tests
