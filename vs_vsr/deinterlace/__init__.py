"""Detect interlaced and telecined parts of a video, and convert them to progressive frames."""

from .analysis import FieldMode, SourceHints, plan_fields
from .field_plan import FieldPlan, ScanType, apply_field_plan

__all__ = ["FieldMode", "FieldPlan", "ScanType", "SourceHints", "apply_field_plan", "plan_fields"]
