"""Draws maps side by side, each with a heading and a scale, into a PNG file."""
import struct
import zlib

import ocean

HEAT = [(30, 40, 110), (50, 130, 190), (200, 225, 215), (245, 170, 80), (170, 30, 40)]
GREENS = [(35, 10, 50), (65, 80, 135), (40, 155, 135), (235, 240, 160)]
MARGIN, TOP = 20, 60

# Letters of three by five dots: an octal digit for each row.
FONT = dict(zip(
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-.,",
    "25755 65656 34443 65556 74647 74644 34553 55755 72227 11152 55655 44447 57755 75555 25552 65644 25573 65655 34216 72222 55557 55552 "
    "55775 55255 55222 71247 75557 26227 71747 71317 55711 74717 74757 71122 75757 75717 00700 00002 00024".split(),
))


class Canvas:
    def __init__(self, width, height):
        self.width, self.rows = width, [bytearray(b"\xff" * 3 * width) for _ in range(height)]

    def fill(self, left, top, right, bottom, colour):
        right = min(right, self.width)
        for row in self.rows[top:bottom]:
            row[3 * left:3 * right] = bytes(colour) * (right - left)

    def text(self, left, top, text, dot=2):
        for i, letter in enumerate(text.upper()):
            for j, digit in enumerate(FONT.get(letter, "")):
                for k in (k for k in range(3) if int(digit) & 4 >> k):
                    x, y = left + (4 * i + k) * dot, top + j * dot
                    self.fill(x, y, x + dot, y + dot, (30, 30, 30))

    def png(self):
        def chunk(body):
            return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

        header = struct.pack(">IIBBBBB", self.width, len(self.rows), 8, 2, 0, 0, 0)
        pixels = zlib.compress(b"".join(b"\0" + row for row in self.rows))
        return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + pixels) + chunk(b"IEND")


def colour(fraction, ramp):
    at = min(max(fraction, 0), 1) * (len(ramp) - 1)
    i = min(int(at), len(ramp) - 2)
    return [round(a + (b - a) * (at - i)) for a, b in zip(ramp[i], ramp[i + 1])]


def draw(name, title, panels):
    """A panel is a heading, values by the centres of their cells, the ends of its scale, and its colours. A km is a pixel, and north is up."""
    canvas = Canvas(MARGIN + len(panels) * (ocean.WIDTH + MARGIN), TOP + ocean.HEIGHT + 55)
    canvas.text(MARGIN, 12, title, 3)
    bottom = TOP + ocean.HEIGHT
    for i, (heading, values, low, high, ramp) in enumerate(panels):
        left, half = MARGIN + i * (ocean.WIDTH + MARGIN), min(values)[0]
        canvas.text(left, TOP - 18, heading)
        for (x, y), value in values.items():
            canvas.fill(left + round(x - half), bottom - round(y + half), left + round(x + half), bottom - round(y - half),
                        colour((value - low) / (high - low), ramp))
        for x in range(ocean.WIDTH):
            canvas.fill(left + x, bottom + 10, left + x + 1, bottom + 24, colour(x / ocean.WIDTH, ramp))
        for part in (0, 0.5, 1):
            label = f"{low + part * (high - low):g}"
            canvas.text(left + round(part * (ocean.WIDTH - 8 * len(label))), bottom + 30, label)
    with open(name, "wb") as file:
        file.write(canvas.png())
