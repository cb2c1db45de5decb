"""Files and passwords that a device's keys refer to. A site file never holds a password itself."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo, model_validator

from coolward.site.errors import BadInput, Mistake, read_text
from coolward.site.table import Table


def _in_full(path: Path, info: ValidationInfo) -> Path:
    return (info.context / path if isinstance(info.context, Path) else path).absolute()


File = Annotated[Path, AfterValidator(_in_full)]
"""Written relative to the site file."""


def _credential(file: Path) -> Path | None:
    """The systemd unit's copy of a file in the folder NAME.secrets, which only root can read.

    The hand-back record keeps the original's path, so root can release once the unit and its copies have gone.
    """
    if (folder := os.environ.get("COOLWARD_CREDENTIALS")) and file.parent.suffix == ".secrets":
        copy = Path(folder, f"secrets_{file.name}")
        return copy if copy.exists() else None
    return None


class Secret(Table):
    file: File | None = None
    env: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_not_the_password_itself(cls, written: Any) -> Any:
        if not isinstance(written, dict) or sum(written.get(key) is not None for key in ("file", "env")) != 1:
            raise Mistake('must say where the password is kept, as { file = "PATH" } or { env = "VARIABLE" }.')
        if (name := written.get("env")) is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(name)):
            mend = "Put the password in one, and give its name here, in capitals, such as PLANT_PASSWORD."
            raise Mistake(f"is not the name of an environment variable. {mend}", "env")
        return written

    def read(self) -> str:
        """Raises `BadInput`."""
        if self.file:
            return read_text(_credential(self.file) or self.file, most_mb=1).rstrip("\r\n")
        if not (value := os.environ.get(self.env or "")):
            raise BadInput(f"The environment has no {self.env}, which should hold a password. Set it.")
        return value
