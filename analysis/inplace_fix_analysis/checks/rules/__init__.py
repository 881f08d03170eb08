"""Each module implements one family of rules.

It has `RULES`, which maps a rule's id to its summary and explanation, and a function decorated
with `register_check`. Every command imports these modules, so their own imports are lazy.
"""
