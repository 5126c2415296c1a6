"""Lockdown cannot be lifted without a reboot, so these tests stand in for the kernel's side."""

import errno

import pytest

from dtl.kernel import requirements
from dtl.kernel.program import VerifierError


@pytest.mark.parametrize(
    ("modes", "named"),
    [("none integrity [confidentiality]", True), ("none [integrity] confidentiality", False)],
)
def test_only_confidentiality_is_blamed(tmp_path, monkeypatch, modes, named):
    (tmp_path / "lockdown").write_text(modes)
    monkeypatch.setattr(requirements, "LOCKDOWN", tmp_path / "lockdown")
    monkeypatch.setattr(requirements, "has_capability", lambda _: True)
    refusal = requirements.explain_failure("cannot load", OSError(errno.EPERM, "not permitted"))
    assert ("lockdown" in str(refusal)) == named


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("unknown func bpf_probe_read_kernel#113", "lockdown"),
        ("program of this type cannot use helper bpf_probe_read_kernel_str#115", "lockdown"),
        ("(85) call bpf_probe_read_kernel#113\nR1 type=scalar expected=fp", "bug in dtl"),
    ],
)
def test_the_verifiers_refusal_is_explained(log, words):
    assert words in str(VerifierError(log))
