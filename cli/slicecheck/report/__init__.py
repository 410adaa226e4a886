"""The one result model, and its renderers."""
