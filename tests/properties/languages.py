"""The one way from a seed to a random program."""

from generator import Generator
from thread_generator import ThreadGenerator
from triton_generator import TritonGenerator

LANGUAGES = {"tilelang": Generator, "triton": TritonGenerator, "threads": ThreadGenerator}


def random_program(seed, target, language=None):
    """Unless a language is named, even seeds give TileLang and odd ones Triton."""
    return LANGUAGES[language or list(LANGUAGES)[seed % 2]](seed, target).write()
