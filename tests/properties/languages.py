"""The one way from a seed to a random program."""

from generator import Generator
from hand_generator import HandGenerator
from triton_generator import TritonGenerator

LANGUAGES = {"tilelang": Generator, "triton": TritonGenerator, "by-hand": HandGenerator}


def random_program(seed, target, language=None):
    """Unless a language is named, even seeds give TileLang and odd ones Triton."""
    return LANGUAGES[language or list(LANGUAGES)[seed % 2]](seed, target).write()
