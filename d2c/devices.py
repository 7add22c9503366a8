"""The one rule by which every command and both engines choose between the CPU and a GPU."""

from typing import TYPE_CHECKING, Final, Literal, Protocol

from d2c.errors import UserError

if TYPE_CHECKING:
    from d2c.caffe.schema import Message

CPU: Final = "cpu"
Device = int | Literal["cpu"]  # a GPU goes by its number
_SOLVER_MODE_CPU = 0


class Gpus(Protocol):
    """What an engine knows of this machine's GPUs."""

    def gpu_count(self) -> int: ...

    def gpu_problem(self, gpu: int) -> str | None:
        """Why the engine cannot compute on that GPU, or None if it can."""


def choose_device(gpus: Gpus, asked: Device | None = None, solver: Message | None = None) -> Device:
    """The device that was asked for, else the solver's own, else the first GPU that works, else the CPU."""
    if asked == CPU:
        return CPU
    if isinstance(asked, int):
        if problem := gpus.gpu_problem(asked):
            raise UserError(f"GPU {asked} cannot be used: {problem}")
        return asked
    if solver is not None and solver.HasField("solver_mode") and solver.solver_mode == _SOLVER_MODE_CPU:
        return CPU
    if solver is not None and (solver.HasField("solver_mode") or solver.HasField("device_id")):
        if problem := gpus.gpu_problem(solver.device_id):
            raise UserError(
                f"the solver asks for GPU {solver.device_id}, which cannot be used: {problem} "
                "To run it on the CPU, add --cpu."
            )
        return int(solver.device_id)
    for gpu in range(gpus.gpu_count()):
        if not gpus.gpu_problem(gpu):
            return gpu
    return CPU
