"""Makes graphs/superres.safetensors with `dmlc train`, and measures it on pictures that it has not seen.

    python tools/train_superres.py train graphs/superres.safetensors
    python tools/train_superres.py measure graphs/superres.safetensors

Options that this script does not know go to `dmlc train`. The pictures come with scikit-image, whose documentation
gives each of those trained on as public domain or CC0.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from safetensors.numpy import save_file

import dmlc

SPEC = Path(__file__).parents[1] / "graphs" / "superres.yaml"

# Each with its share of the patches: most go to those with sharp edges and fine detail.
TRAINING = {
    "astronaut": 8,
    "coffee": 7,
    "rocket": 3,
    "brick": 2,
    "grass": 2,
    "gravel": 2,
    "text": 1,
    "hubble_deep_field": 1,
    "retina": 1,
}
DRAWN_SHARE = 5
HELD_OUT = ("chelsea", "camera", "coins", "cell")

# Shrinking a picture first sharpens it, and hides its noise and JPEG blocks.
_SCALES = (1, 0.8, 0.65, 0.5)
# Inputs come from all kinds of resizing, or straight from a camera or a renderer, which is closest to a box.
_FILTERS = [Image.Resampling.BICUBIC] * 3 + [Image.Resampling.BOX] * 4 + [Image.Resampling.LANCZOS]


def picture(name: str) -> Image.Image:
    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def drawn(random: np.random.Generator, size: int = 256, oversampling: int = 4) -> Image.Image:
    """Flat shapes and thin lines, which games and screens have and the photographs lack."""
    canvas = Image.new("RGB", (size * oversampling,) * 2, "gray")
    pen = ImageDraw.Draw(canvas)
    for reach in np.geomspace(100, 4, 250) * oversampling:
        corners = random.uniform(0, canvas.width, 2) + random.uniform(-reach, reach, (3, 2))
        box = [*corners.min(0), *corners.max(0)]
        colour = tuple(random.normal(random.uniform(0, 255), 35, 3).clip(0, 255).astype(int))
        match random.integers(4):
            case 0:
                pen.polygon(corners.ravel().tolist(), colour)
            case 1:
                pen.line(corners.ravel().tolist(), colour, int(random.integers(oversampling, 3 * oversampling)))
            case 2:
                pen.ellipse(box, colour)
            case 3:
                pen.rectangle(box, colour)
    return canvas.reduce(oversampling)


def patch(source: Image.Image, size: int, random: np.random.Generator) -> list[np.ndarray]:
    """A small patch and the one of twice its size, both turned and recoloured alike."""
    left, top = (int(random.integers(extent - 2 * size + 1)) for extent in source.size)
    box = (left, top, left + 2 * size, top + 2 * size)
    pair = [source.resize((size, size), _FILTERS[random.integers(len(_FILTERS))], box), source.crop(box)]
    turns, mirror, order = random.integers(4), random.choice([1, -1]), random.permutation(3)
    black, white = np.zeros((3, 1, 1)), np.ones((3, 1, 1))
    if random.random() < 0.5:
        black, white = random.permutation([random.uniform(0, 0.3, (3, 1, 1)), random.uniform(0.6, 1, (3, 1, 1))])
    return [np.rot90(tensor(x)[0, order], turns, (1, 2))[..., ::mirror] * (white - black) + black for x in pair]


def patches(count: int, size: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    sources = [[drawn(random) for _ in range(40)]]
    for whole in map(picture, TRAINING):
        sizes = [(round(whole.width * scale), round(whole.height * scale)) for scale in _SCALES]
        sources.append([whole.resize(scaled, Image.Resampling.LANCZOS) for scaled in sizes])
    shares = np.array([DRAWN_SHARE, *TRAINING.values()])
    small, large = (np.empty((count, 3, n, n), np.float32) for n in (size, 2 * size))
    for index, chosen in enumerate(random.choice(len(sources), count, p=shares / shares.sum())):
        small[index], large[index] = patch(sources[chosen][random.integers(len(sources[chosen]))], size, random)
    return {"image": small, "result": large}


def first_weights() -> dict[str, np.ndarray]:
    """From PyTorch's usual start, brightness swamps the detail, and the network learns to switch its ReLUs off."""
    weights = dmlc.Trainer(SPEC, "cpu", from_scratch=True).weights()
    weights |= {name: array * 6**0.5 for name, array in weights.items() if name.endswith("/weights")}  # He's range.
    first = weights["conv1/weights"]
    weights["conv1/weights"] = 2 * (first - first.mean((2, 3), keepdims=True))
    weights["conv6/weights"] /= 10
    return weights


def tensor(image: Image.Image) -> np.ndarray:
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255


def psnr(actual: np.ndarray, expected: np.ndarray) -> float:
    """Over all of R, G and B, borders included, after rounding to 8 bits."""
    return -10 * np.log10(np.mean(((actual.clip(0, 1) * 255).round() / 255 - expected) ** 2))


def train(weights: Path, arrays: dict[str, np.ndarray], options: list[str]) -> None:
    with TemporaryDirectory() as folder:
        data, start, warm = (Path(folder, f"{name}.safetensors") for name in ("patches", "start", "warm"))
        save_file(arrays, data)
        save_file(first_weights(), start)
        command: list[str | Path] = [sys.executable, "-m", "dmlc", "train", SPEC, "--data", data, *options]
        # The spec's l1 ends up better, but from a cold start it settles for adding no detail at all.
        subprocess.run([*command, "--weights", start, "--loss", "mse", "--steps", "1000", "-o", warm], check=True)
        subprocess.run([*command, "--weights", warm, "-o", weights], check=True)


def measure(weights: Path) -> None:
    print(f"{'picture':10}{'halved by':11}{'bicubic':>8}{'network':>9}  (PSNR, dB)")
    with dmlc.Session(dmlc.compile(SPEC, weights=weights), device="cpu") as session:
        for name in HELD_OUT:
            whole = picture(name)
            whole = whole.crop((0, 0, whole.width // 2 * 2, whole.height // 2 * 2))
            for shrink in (Image.Resampling.BICUBIC, Image.Resampling.BOX):
                small = whole.resize((whole.width // 2, whole.height // 2), shrink)
                usual = psnr(tensor(small.resize(whole.size, Image.Resampling.BICUBIC)), tensor(whole))
                ours = psnr(session.run({"image": tensor(small)})["result"], tensor(whole))
                print(f"{name:10}{shrink.name.lower():11}{usual:8.2f}{ours:9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["train", "measure"])
    parser.add_argument("weights", type=Path)
    parser.add_argument("--patches", type=int, default=24_000)
    parser.add_argument("--patch-size", type=int, default=32)
    arguments, passed_on = parser.parse_known_args()
    if arguments.action == "train":
        train(arguments.weights, patches(arguments.patches, arguments.patch_size), passed_on)
    measure(arguments.weights)


if __name__ == "__main__":
    main()
