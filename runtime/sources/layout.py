"""What the user says about a source that does not explain itself."""

from dataclasses import asdict, dataclass

from onlearn.trainer.errors import SettingsError
from onlearn.trainer.settings import flag


@dataclass(frozen=True)
class Layout:
    """A column is named by its heading, or by its number from 1."""

    label_column: str | None = None
    path_column: str | None = None
    domain_column: str | None = None
    last_folder: bool = False

    def __post_init__(self) -> None:
        if self.label_column and self.last_folder:
            raise SettingsError("--label-column and --last-folder both say where the class is: give one")

    @property
    def names_a_column(self) -> bool:
        return bool(self.label_column or self.path_column or self.domain_column)

    def refuse_for(self, reason: str) -> None:
        """An option that would do nothing must not seem to have worked."""
        if given := [flag(name) for name, value in asdict(self).items() if value]:
            raise SettingsError(f"{reason}: leave out {' and '.join(given)}")


INFERRED = Layout()
