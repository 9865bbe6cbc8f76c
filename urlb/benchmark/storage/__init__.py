"""Files in the output directory: records, snapshots, locks and code versions."""
