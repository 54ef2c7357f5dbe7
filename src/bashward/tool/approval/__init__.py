"""Asking a person or a program whether a call may run."""

# Pickled approvals name this module.
from bashward.session.approval import Approval, ApprovalRequest

__all__ = ["Approval", "ApprovalRequest"]
