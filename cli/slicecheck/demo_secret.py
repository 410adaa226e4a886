"""The demo's secret: the real service and the SDK, on tokens from the real firmware.

The demo's slices run no Python, so the SDK runs beside the emulator. The slice asks its bus for each token.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from slicecheck.report.model import Result, Status
from slicecheck_attacks.tenant import Tenant
from slicecheck_sdk import fetch_secret
from slicecheck_sdk.errors import RejectedError, SdkError, SourceError
from slicecheck_sdk.layout import Resources
from slicecheck_sdk.sources import bus
from slicecheck_verifier.policy.files import policy_text
from slicecheck_verifier.service.local import LocalService, local_service

SECRET = "disk-key"


@dataclass(frozen=True)
class _EmulatedSlice:
    tenant: Tenant
    media_type = bus.MEDIA_TYPE

    def evidence(self, challenge: bytes) -> bytes:
        self.tenant.nonce = challenge
        return self.tenant.token()

    def extend(self, register: int, digest: bytes) -> None:
        raise SourceError("the demo extends no register")

    def layout(self) -> Resources:
        raise SourceError("the demo reads no layout")


def run(subject: str, genuine: Tenant, impostor: Tenant) -> Iterator[Result]:
    key = os.urandom(32)
    # Both workloads may have the key, so that only the changed byte stands between the impostor and it.
    workloads = tuple(
        structs.replace(tenant.policy.workloads[0], secrets=(SECRET,)) for tenant in (genuine, impostor)
    )
    with TemporaryDirectory(prefix="slicecheck-") as folder:
        policy = Path(folder, "policy.toml")
        policy.write_text(policy_text(structs.replace(genuine.policy, workloads=workloads)), encoding="utf-8")
        with local_service(policy, Path(folder, "state"), {SECRET: key}) as service:
            released, refused = (_fetch(service, tenant) for tenant in (genuine, impostor))
    if released == key:
        message = f"the service released a disk key to slice {genuine.domain.name}, sealed to a fresh key"
        yield Result("secret", subject, "pass", message)
    elif isinstance(released, bytes):
        yield Result("secret", subject, "fail", "the service released the wrong bytes")
    else:
        status: Status = "fail" if isinstance(released, RejectedError) else "inconclusive"
        yield Result("secret", subject, status, str(released))

    if isinstance(refused, bytes):
        yield Result("secret refused", subject, "fail", "the slice with a changed image got a secret")
    elif isinstance(refused, RejectedError) and {why.split(":")[0] for why in refused.reasons} == {"image"}:
        yield Result("secret refused", subject, "pass", "the slice with a changed image gets no key")
    else:
        yield Result("secret refused", subject, "inconclusive", str(refused))


def _fetch(service: LocalService, tenant: Tenant) -> bytes | SdkError:
    try:
        return fetch_secret(service.url, SECRET, verifier=service.fingerprint, source=_EmulatedSlice(tenant))
    except SdkError as error:
        return error
