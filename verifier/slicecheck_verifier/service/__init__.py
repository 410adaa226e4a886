"""The verifier as an HTTP service. Needs the extra `server`; docs/service.md is the manual."""
