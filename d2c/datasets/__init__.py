"""From a source of photos and labels to an LMDB with splits and pair lists."""
