"""What is wrong with an input, collected from whichever stage of reading notices it."""

from vcnac.errors import DamagedFileError


class Findings:
    def __init__(self, recover: bool) -> None:
        self.warnings: list[str] = []
        self.packets_end = 0  # In bytes.
        self.is_b_format = False
        self._refusals: list[str] = []
        self._damage = self.warnings if recover else self._refusals

    def note_damage(self, problem: str) -> None:
        """It does not raise, so that it is safe where FFmpeg is calling."""
        self._damage.append(problem)

    def check(self) -> None:
        if self._refusals:
            raise DamagedFileError(self._refusals[0])
