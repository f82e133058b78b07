"""Upstream's controls for its cache on disk. Tilewright keeps none, so no kernel outlives the process."""


def clear_cache() -> None:
    pass


disable_cache = enable_cache = clear_cache
