precision highp float;

in vec4 color;
in vec2 offset;
out vec4 premultiplied;

void main() {
    float alpha = min(color.a * exp(-0.5 * dot(offset, offset)), 0.99);
    premultiplied = alpha < 1.0 / 255.0 ? vec4(0) : vec4(color.rgb, 1) * alpha;
}
