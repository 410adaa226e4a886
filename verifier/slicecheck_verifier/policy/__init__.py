"""What a tenant accepts: the model, its TOML form, and drafts made from evidence."""
