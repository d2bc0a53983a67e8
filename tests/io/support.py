import headrace as hr


def nested_branches(x, depth):
    return hr.cond(x > 0, lambda: nested_branches(x, depth - 1), lambda: x) if depth else x * 2
