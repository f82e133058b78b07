"""From a Python function to text IR.

`rewrite` edits the function's source so that its statements call a `Scope`. Running the result once, with the objects
of `values` in place of tensors and numbers, drives the C builder through a `Trace`. `function` ties these together.
"""
