"""Drives the example monitor by typing at its console."""

from slicecheck_attacks.api import (
    ConsolePlatform,
    Domain,
    Image,
    MachineError,
    Refused,
    SliceRequest,
    agent_entry,
)


class ExampleMonitor(ConsolePlatform):
    def bring_up(self) -> None:
        """Gets an agent running in every guest. A driver needs no more than this."""
        self.console.expect("> ")
        self.requests: dict[int, SliceRequest] = {}
        for guest in self.parts.layout.guests:
            answer = self.create(self.request_for(guest))
            if isinstance(answer, int):
                del self.requests[answer]  # Its agent has been in RAM since power-on.
            if refused := answer if isinstance(answer, Refused) else self.start(answer):
                raise MachineError(f"the monitor refused {guest.name}: {refused.reason}")
        super().bring_up()

    def command(self, line: str) -> int | Refused:
        answer = self.console.ask(line, r"^(?:ok (\w+)|error: (.*))\n> ")
        return int(answer[1], 16) if answer[1] else Refused(answer[2])

    # These four methods give the capability `create`, with which attacks make hostile requests.
    # They check nothing, since it is the firmware that is being tested.

    def request_for(self, domain: Domain) -> SliceRequest:
        offset = agent_entry(domain) - domain.memory[0].base
        memory = tuple((place.base, place.size) for place in domain.memory)
        agent = Image("agent", offset, self.parts.agent_for(domain))
        return SliceRequest(domain.cores, memory, (agent,), entry_offset=offset, device_tree=b"")

    def create(self, request: SliceRequest) -> int | Refused:
        words = [
            *(f"hart {core:x}" for core in request.cores),
            *(f"memory {base:x} {size:x}" for base, size in request.memory),
            *(f"image {image.offset:x} {len(image.data):x}" for image in request.images),
            f"entry {request.entry_offset:x}",
            *(f"device {name}" for name in request.devices),
            *([f"ways {request.cache_ways:x}"] if request.cache_ways else []),
        ]
        answer = self.command(f"create {' '.join(words)}")
        if isinstance(answer, int):
            self.requests[answer] = request
        return answer

    def start(self, slice_id: int) -> Refused | None:
        # The monitor has no loader, so a slice made after boot gets its images as from a debug probe.
        if request := self.requests.pop(slice_id, None):
            for image in request.images:
                self.machine.write(request.memory[0][0] + image.offset, image.data)
        answer = self.command(f"start {slice_id:x}")
        return answer if isinstance(answer, Refused) else None

    def stop(self, slice_id: int) -> Refused | None:
        self.requests.pop(slice_id, None)
        answer = self.command(f"delete {slice_id:x}")
        return answer if isinstance(answer, Refused) else None
