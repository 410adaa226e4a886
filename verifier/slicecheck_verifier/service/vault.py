"""Secrets and private keys. The database holds them only under the master key, with AES-256-GCM."""

import os
import time
from collections.abc import Iterable
from typing import Any, cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, bindparam, delete, func, inspect, select

from slicecheck_sdk import release, sealing
from slicecheck_verifier.errors import VerifierError
from slicecheck_verifier.service.database import Database
from slicecheck_verifier.service.schema import keys, secrets

MASTER_KEY_SIZE = 32
IDENTITY, SIGNING = "identity", "signing"
_IV_SIZE = 12
_NAMED = select(secrets.c.name, secrets.c.sealed).where(secrets.c.name.in_(bindparam("names")))


def public_jwk(signing_key: bytes) -> dict[str, str]:
    from joserfc.jwk import ECKey  # Slow to import, and most commands show no key.

    from slicecheck_verifier import ear

    return ear.public_jwk(ECKey.import_key(signing_key))


def holds_keys(database: Database) -> bool:
    with database.transaction() as connection:
        return inspect(connection).has_table(keys.name) and bool(connection.execute(select(keys)).first())


class Vault:
    def __init__(self, database: Database, master_key: bytes) -> None:
        self.database = database
        self._cipher = AESGCM(master_key)
        if not holds_keys(database):
            with database.transaction() as connection:
                self._add_key(connection, IDENTITY, 1)
                self._add_key(connection, SIGNING, 1)
        private = serialization.load_pem_private_key(self._keys(IDENTITY)[0], None)
        self.identity = sealing.Identity(cast(EllipticCurvePrivateKey, private))

    def _seal(self, label: str, plain: bytes) -> bytes:
        """The label ties a value to its row, so that rows cannot be swapped."""
        iv = os.urandom(_IV_SIZE)
        return iv + self._cipher.encrypt(iv, plain, label.encode())

    def _open(self, label: str, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_IV_SIZE], sealed[_IV_SIZE:], label.encode())
        except (InvalidTag, ValueError) as error:
            raise VerifierError(
                f"master.key does not open the {label}: it is another database's key, or the row was changed"
            ) from error

    def _add_key(self, connection: Connection, purpose: str, generation: int) -> None:
        pem = sealing.new_key().private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        sealed = self._seal(f"{purpose} key {generation}", pem)
        row = {"purpose": purpose, "generation": generation, "added": time.time(), "sealed": sealed}
        connection.execute(self.database.insert(keys).on_conflict_do_nothing(), row)

    def _keys(self, purpose: str) -> list[bytes]:
        query = select(keys).where(keys.c.purpose == purpose).order_by(keys.c.generation.desc())
        with self.database.transaction() as connection:
            return [
                self._open(f"{purpose} key {row.generation}", row.sealed) for row in connection.execute(query)
            ]

    def signing_keys(self) -> list[bytes]:
        """As PEM, newest first. The newest signs, and the others are still published."""
        return self._keys(SIGNING)

    def rotate(self, *, revoke: bool = False) -> None:
        """Make a new signing key. `revoke` also forgets the older ones."""
        signing = keys.c.purpose == SIGNING
        with self.database.transaction() as connection:
            newest = connection.execute(select(func.max(keys.c.generation)).where(signing)).scalar_one()
            self._add_key(connection, SIGNING, newest + 1)
            if revoke:
                connection.execute(delete(keys).where(signing, keys.c.generation <= newest))

    def add_secret(self, name: str, value: bytes, *, replace: bool = False) -> None:
        if not release.SECRET_NAME.fullmatch(name):
            raise VerifierError(f"a secret's name must match {release.SECRET_NAME.pattern}")
        if not value:
            raise VerifierError("the secret is empty")
        if len(value) > release.MAX_SECRET_SIZE:
            raise VerifierError(f"the secret is larger than the limit of {release.MAX_SECRET_SIZE} bytes")
        row: dict[str, Any] = {
            "name": name,
            "added": time.time(),
            "sealed": self._seal(f"secret {name}", value),
        }
        insert = self.database.insert(secrets).values(row)
        insert = (
            insert.on_conflict_do_update(index_elements=["name"], set_=row)
            if replace
            else insert.on_conflict_do_nothing()
        )
        with self.database.transaction() as connection:
            if connection.execute(insert.returning(secrets.c.name)).first() is None:
                raise VerifierError(f"the secret {name} exists: give --replace to lose its present value")

    def remove_secret(self, name: str) -> None:
        with self.database.transaction() as connection:
            named = delete(secrets).where(secrets.c.name == name)
            if not release.SECRET_NAME.fullmatch(name) or not connection.execute(named).rowcount:
                raise VerifierError(f"there is no secret {name}")

    def secret_names(self) -> dict[str, float]:
        """With the time at which each was added."""
        with self.database.transaction() as connection:
            rows = connection.execute(select(secrets.c.name, secrets.c.added).order_by(secrets.c.name))
            return {row.name: row.added for row in rows}

    def sealed_secrets(self, names: Iterable[str]) -> list[bytes | None]:
        names = list(names)
        with self.database.transaction(durable=False) as connection:
            found = {row.name: row.sealed for row in connection.execute(_NAMED, {"names": list(set(names))})}
        return [found.get(name) for name in names]

    def open_secret(self, name: str, sealed: bytes) -> bytes:
        return self._open(f"secret {name}", sealed)
