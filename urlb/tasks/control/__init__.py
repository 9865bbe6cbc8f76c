"""The URLB domains, on dm_control models."""
