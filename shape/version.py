"""The version of headrace. It lives in the lowest layer so that every other can read it."""

VERSION = "0.1.0"
