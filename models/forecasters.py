"""PatchTST and Autoformer as baselines: the classes of the library transformers, under a head of one output."""

from torch import Tensor, nn
from transformers import AutoformerConfig, AutoformerModel, PatchTSTConfig, PatchTSTModel

from .sequence import WIDTH, Lstm


class PatchNetwork(nn.Module):
    """Attention over patches of 16 bars. Its channels are independent, so it reads only the one that it forecasts."""

    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        config = PatchTSTConfig(
            context_length=length,
            patch_length=16,
            patch_stride=8,
            d_model=WIDTH,
            ffn_dim=2 * WIDTH,
            num_hidden_layers=2,
            ff_dropout=0.1,
            scaling=None,
        )
        self.channel, self.body = channel, PatchTSTModel(config)
        self.head = nn.Linear(self.body.patchifier.num_patches * WIDTH, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x[..., self.channel, None]).last_hidden_state.flatten(1))


class AutoformerNetwork(nn.Module):
    """A trend and a season, with autocorrelation in place of attention. The head reads their sum at the next bar."""

    def __init__(self, length: int, features: int, channel: int) -> None:
        super().__init__()
        config = AutoformerConfig(
            context_length=length,
            label_length=length // 2,
            prediction_length=1,
            input_size=features,
            lags_sequence=[0],
            moving_average=25,
            d_model=WIDTH,
            encoder_ffn_dim=2 * WIDTH,
            decoder_ffn_dim=2 * WIDTH,
            decoder_layers=1,
            # With several heads, transformers gives a sample the delays of others in its batch. Autocorrelation is
            # averaged over the heads, so one loses nothing.
            encoder_attention_heads=1,
            decoder_attention_heads=1,
            encoder_layerdrop=0.0,
            decoder_layerdrop=0.0,
            scaling=False,
            use_cache=False,
        )
        self.body, self.head = AutoformerModel(config), nn.Linear(config.feature_size, 1)

    def forward(self, x: Tensor) -> Tensor:
        no_calendar, unknown = x[..., :0], x.new_zeros(len(x), 1, x.shape[2])
        output = self.body(
            past_values=x,
            past_time_features=no_calendar,
            past_observed_mask=x.new_ones(x.shape),
            future_values=unknown,
            future_time_features=no_calendar[:, :1],
        )
        return self.head((output.last_hidden_state + output.trend)[:, -1])


class PatchTst(Lstm):
    name, kind = "patchtst", PatchNetwork
    libraries = ("transformers",)


class Autoformer(Lstm):
    name, kind = "autoformer", AutoformerNetwork
    libraries = ("transformers",)
