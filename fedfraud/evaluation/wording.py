"""Figures as reports and messages write them."""

from fedfraud_common.metrics.intervals import Interval


def percent(share: float | None) -> str:
    """Two figures for a small share, so that 0.17% does not show as 0%; and 99.7% is not 100%."""
    if share is None:
        return "undefined"
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{100 * share:.2g}%" if 1e-6 < share < 0.1 else f"{share:.0%}"


def rounded(number: float) -> str:
    """Four figures, with no exponent at the size of an amount or of a month's seconds."""
    return format(float(f"{number:.4g}"), ",.12g")


def span(interval: Interval | None) -> str:
    return "" if interval is None else "{:.3f} to {:.3f}".format(*interval)


def times(ratio: float | None) -> str:
    return "undefined" if ratio is None else f"{ratio:.2f}"
