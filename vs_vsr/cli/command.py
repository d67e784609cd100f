"""The command class of every subcommand."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from vs_vsr.utils.errors import VsrError


class StrictCommand(TyperCommand):
    """Rejects a repeated single-value option, of which Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            takes_one_value = isinstance(option, TyperOption) and not (
                option.multiple or option.is_flag
            )
            if count > 1 and takes_one_value:
                raise VsrError(f"{option.opts[0]} is given {count} times; give it once")
        return super().parse_args(ctx, args)
