"""The criteria without a discount.

The graph first settles every state that it can (`total`, `reach`), which leaves a `Question`. That is reduced to a
*transient* model, in which never ending is never best; `transient` solves it, and `proof` bounds the error.
"""
