"""What a policy is, and the one that a site file asks for."""

from typing import Protocol

from coolward.policies.pid import PidPolicy
from coolward.policies.trim_respond import TrimRespond
from coolward.site.decision import PolicyFailure, Proposal
from coolward.site.policy import OnnxSpec, PidSpec, PolicySpec
from coolward.site.site import Site
from coolward.site.snapshot import Snapshot


class Policy(Protocol):
    def propose(self, time_s: float, snapshot: Snapshot) -> Proposal | PolicyFailure:
        """Called once a control period."""


def open_policy(site: Site, spec: PolicySpec) -> Policy:
    """Raises `BadInput` for a model that does not fit."""
    if isinstance(spec, OnnxSpec):
        from coolward.policies.onnx import OnnxPolicy  # only such a site loads onnxruntime

        return OnnxPolicy(site, spec)
    return PidPolicy(site, spec) if isinstance(spec, PidSpec) else TrimRespond(site, spec)


def ask(policy: Policy, time_s: float, snapshot: Snapshot) -> Proposal | PolicyFailure:
    """A policy is untrusted, so whatever it raises is its failure and not ours."""
    try:
        return policy.propose(time_s, snapshot)
    except Exception as error:
        return PolicyFailure(f"{type(error).__name__}: {error}")


def digest(policy: Policy) -> str:
    """Names the policy in the journal: a model by the hash of its file."""
    return getattr(policy, "digest", type(policy).__name__)
