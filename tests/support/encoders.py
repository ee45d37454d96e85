"""Tiny vision and time-series models with random weights, and a plug-in that draws few distinct images."""

DOTS = """
import functools
import io

import numpy as np
from PIL import Image

import featurestore as fs


@functools.cache
def drawn(seed):
    file, pixels = io.BytesIO(), np.random.default_rng(seed).integers(0, 256, (20 + seed, 30, 3), np.uint8)
    Image.fromarray(pixels).convert(["RGB", "L", "P"][seed % 3]).save(file, "JPEG" if seed == 1 else "PNG")
    return file.getvalue()


class Dots(fs.Pipeline):
    name = "dots"
    columns = (fs.Column("png", "One of nine pictures", "image", inputs=("open", "close"), lookback=0),)

    def compute(self, frame, rows):
        moves = frame["close"][rows] / frame["open"][rows] - 1
        return {"png": [drawn(int(abs(move) * 1000) % 9) if move else None for move in moves]}
"""


def save_tiny_encoders(folder):
    """Gives each model's folder, by its kind."""
    import torch
    import transformers as t
    from chronos.chronos_bolt import ChronosBoltModelForForecasting

    torch.manual_seed(0)
    layers = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    patches = layers | {"image_size": 16, "patch_size": 8}
    cropping = t.BitImageProcessorPil(size={"shortest_edge": 20}, crop_size={"height": 16, "width": 16})
    resnet = t.ResNetConfig(embedding_size=8, hidden_sizes=[12], depths=[1], layer_type="basic")
    series = {"context_length": 64, "prediction_length": 4, "input_patch_size": 8, "input_patch_stride": 8}
    bolt = t.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2, decoder_start_token_id=0)
    bolt.chronos_config = series | {"quantiles": [0.5], "use_reg_token": True}
    bolt.chronos_pipeline_class = "ChronosBoltPipeline"
    models = {
        "dinov2": t.Dinov2Model(t.Dinov2Config(**patches, initializer_range=0.5)),
        "vit": t.ViTForImageClassification(t.ViTConfig(**patches, initializer_range=0.5)),
        "clip": t.CLIPModel(t.CLIPConfig(vision_config=patches, text_config=layers, projection_dim=6)),
        "resnet": t.ResNetForImageClassification(resnet),
        "chronos": ChronosBoltModelForForecasting(bolt),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        if name != "chronos":
            cropping.save_pretrained(folder / name)
    return {name: str(folder / name) for name in models}
