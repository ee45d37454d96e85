"""The features that the model `ranker` reads beside Alpha158: the night's gap, the market, risk and liquidity."""

from .alphas import Alpha158

FORMULAS = {
    # The day's return, split into the night and the session.
    "change": "log(close / ref(close, 1))",
    "night": "log(open / ref(close, 1))",
    "session": "log(close / open)",
    "night_lag1": "ref(night, 1)",
    "session_lag1": "ref(session, 1)",
    "night_5": "mean(night, 5)",
    "night_20": "mean(night, 20)",
    "night_60": "mean(night, 60)",
    "session_5": "mean(session, 5)",
    "session_20": "mean(session, 20)",
    "session_60": "mean(session, 60)",
    "night_size_20": "mean(abs(night), 20)",
    "change_2": "sum(change, 2)",
    "change_3": "sum(change, 3)",
    "momentum_120": "log(ref(close, 20) / ref(close, 120))",
    "momentum_240": "log(ref(close, 20) / ref(close, 240))",
    "below_high_240": "close / max(high, 240)",
    # Where the close lies in the day's range.
    "close_place": "(close - low) / (high - low)",
    "close_over_vwap_5": "mean(log(close / vwap), 5)",
    "close_over_vwap_20": "mean(log(close / vwap), 20)",
    "upper_wick_20": "mean(log(high / greater(open, close)), 20)",
    "lower_wick_20": "mean(log(less(open, close) / low), 20)",
    # The market, and each stock's return apart from it.
    "market": "cs_mean(clip(change, -0.2, 0.2))",
    "excess": "change - market",
    "market_beta_60": "cov(change, market, 60) / var(market, 60)",
    "market_corr_20": "corr(change, market, 20)",
    "market_corr_60": "corr(change, market, 60)",
    "excess_risk_5": "std(excess, 5)",
    "excess_risk_20": "std(excess, 20)",
    "rank_mean_20": "mean(cs_rank(change), 20)",
    "rank_mean_120": "mean(cs_rank(change), 120)",
    # Risk and lottery-like returns.
    "day_range": "log(high / low)",
    "range_5": "mean(day_range, 5)",
    "range_20": "mean(day_range, 20)",
    "range_surge": "range_5 / mean(day_range, 60)",
    "risk_60": "std(change, 60)",
    "best_day_20": "max(change, 20)",
    "worst_day_20": "min(change, 20)",
    "skew_60": "skew(change, 60)",
    # Liquidity and attention.
    "traded_value": "log(mean(amount, 20))",
    "illiquidity": "mean(abs(change) / amount, 20)",
    "price_level": "log(close)",
    "volume_surge": "mean(volume, 5) / mean(volume, 120)",
    "volume_trend": "mean(volume, 20) / mean(volume, 240)",
    "volume_spread": "std(volume, 20) / mean(volume, 20)",
    "value_spread_5": "std(amount, 5)",
    "weighted_change_5": "sum(change * volume, 5) / sum(volume, 5)",
    "weighted_change_20": "sum(change * volume, 20) / sum(volume, 20)",
    "gain_over_cost": "close * sum(volume, 60) / sum(close * volume, 60)",
    "high_with_volume": "corr(high, volume, 5)",
    "night_after_volume": "corr(abs(night), ref(volume, 1), 20)",
}


class RankerFeatures(Alpha158):
    name = "ranker"
    formulas = FORMULAS
