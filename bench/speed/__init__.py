"""Speed against memory, over the wide set and beside the peers: `python bench/speed --help`."""
