"""The ops on sparse tensors that are imported when first used."""
