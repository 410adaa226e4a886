"""Which of the optional parts are installed, found out without importing them."""

import importlib.util

EXTRA_MODULES = {
    "attacks": ("elftools", "platformdirs", "qemu", "serial", "unidiff", "ziglang"),
    "scan": ("elftools", "pypcode"),
    "server": (
        "alembic",
        "httptools",
        "prometheus_client",
        "psycopg",
        "sqlalchemy",
        "starlette",
        "uvicorn",
        "uvloop",
    ),
}


def install_advice(extra: str) -> str:
    return f"in a clone, run pip install '.[{extra}]'"


def missing_modules(extra: str) -> list[str]:
    return [name for name in EXTRA_MODULES[extra] if importlib.util.find_spec(name) is None]
