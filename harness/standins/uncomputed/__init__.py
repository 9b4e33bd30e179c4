"""Follows the values that no kernel wrote. Such a value matters only if the program steers by it.

In a tensor it is a mark (`values`), in Python a proxy (`proxies`), and in text a placeholder (`texts`). `escapes`
decides who may have the plain value, and `branches` answers for its truth. Wherever a value cannot be followed, the
made-up one is used and `branches.guess` leaves the case without an answer.

The length of text is not followed.
"""
