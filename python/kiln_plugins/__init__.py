"""The entry points through which engines find Kiln.

An engine loads them whether or not Kiln was asked for, so they stay outside the package `kiln`,
whose import loads the library.
"""
