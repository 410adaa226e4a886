"""Whether attested resources are private to a slice, and its cores are confined to them."""
