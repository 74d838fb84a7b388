// One quad for each splat, round the ellipse that it projects to (Zwicker et al. 2001), by the rules of Kerbl et al. 2023.
// renderer.js puts the version and the scene's constants in front. packing.py lays out the bytes of a splat.
precision highp float;
precision highp int;

uniform highp usampler2D splats;
uniform highp usampler2D order;  // furthest first
uniform mat3 axes;  // the camera's right, down and forward
uniform vec3 eye;
uniform float focal;  // in pixels
uniform vec2 size;
uniform vec4 fitted;  // where the nearest camera of the fit stood, and its focal length
uniform vec3 keptLow, keptHigh;

out vec4 color;
out vec2 offset;  // from the centre, in standard deviations

const float NEAR = 0.01;
const float DILATION = 0.3, PIXEL_FILTER = 0.05;  // square pixels
const float MARGIN = 0.15;  // of the picture: the projection is linearised no further outside than this

uvec4 texel(highp usampler2D from, int index) {
    int width = textureSize(from, 0).x;
    return texelFetch(from, ivec2(index % width, index / width), 0);
}

vec4 bytes(uint word) {
    return vec4(uvec4(word) >> uvec4(0, 8, 16, 24) & 255u);
}

mat3 rotation(uint word) {
    uvec3 codes = uvec3(word) >> uvec3(20, 10, 0);
    vec3 small = vec3(codes & 511u) * (sqrt(0.5) / 511.0) * (1.0 - vec3(codes >> 8u & 2u));
    vec4 q = vec4(small, sqrt(max(1.0 - dot(small, small), 0.0)));
    uint largest = word >> 30u;
    q = largest == 0u ? q.wxyz : largest == 1u ? q.xwyz : largest == 2u ? q.xywz : q;
    mat3 skew = mat3(0, q.z, -q.y, -q.z, 0, q.x, q.y, -q.x, 0);
    return mat3(1) + 2.0 * (q.w * skew + skew * skew);
}

// What the spherical harmonics of degree 1 and up add to the colour.
vec3 sheen(int first, uvec2 firstWords, vec3 direction) {
    uint words[4 * TEXELS - 6];
    words[0] = firstWords.x;
    words[1] = firstWords.y;
    for (int i = 2; i < TEXELS; i++) {
        uvec4 more = texel(splats, first + i);
        for (int j = 0; j < 4; j++) words[4 * i - 6 + j] = more[j];
    }
    float x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
    float basis[15] = float[](
        -0.48860251 * y, 0.48860251 * z, -0.48860251 * x,
        1.09254843 * x * y, -1.09254843 * y * z, 0.31539157 * (3.0 * zz - 1.0),
        -1.09254843 * x * z, 0.54627422 * (xx - yy),
        -0.59004359 * y * (3.0 * xx - yy), 2.89061144 * x * y * z, -0.45704580 * y * (5.0 * zz - 1.0),
        0.37317633 * z * (5.0 * zz - 3.0), -0.45704580 * x * (5.0 * zz - 1.0), 1.44530572 * z * (xx - yy),
        -0.59004359 * x * (xx - 3.0 * yy));
    vec3 sum = vec3(0);
    for (int k = 0; k < COEFFICIENTS; k++) {
        ivec3 at = 3 * k + ivec3(0, 1, 2);
        uvec3 codes = uvec3(words[at.r / 4], words[at.g / 4], words[at.b / 4]) >> uvec3(at % 4 * 8) & 255u;
        sum += basis[k] * (vec3(codes) / 128.0 - 1.0);
    }
    return sum;
}

void main() {
    gl_Position = vec4(0, 0, 2, 1);  // out of sight, unless it gets to the end
    int first = TEXELS * int(texel(order, gl_VertexID / 4).x);
    uvec4 head = texel(splats, first);
    vec3 mean = uintBitsToFloat(head.xyz), local = (mean - eye) * axes;
    vec4 base = bytes(head.w) / 255.0;
    if (local.z < NEAR || base.a == 0.0 || mean != clamp(mean, keptLow, keptHigh)) return;

    uvec4 shape = texel(splats, first + 1);
    vec3 scales = exp(bytes(shape.y).xyz / 16.0 - 10.0) * SCALE_UNIT;
    vec2 centre = focal * local.xy / local.z;
    vec2 held = clamp(centre, -(0.5 + MARGIN) * size, (0.5 + MARGIN) * size);
    mat3 turn = rotation(shape.x);
    vec3 across = (axes * vec3(focal, 0, -held.x) / local.z) * turn * scales;
    vec3 down = (axes * vec3(0, focal, -held.y) / local.z) * turn * scales;

    // The covariance's eigenvalues. The cross product gives its determinant without cancellation, even for a needle.
    float a = dot(across, across), b = dot(across, down), c = dot(down, down);
    float major = 0.5 * (a + c) + length(vec2(0.5 * (a - c), b));
    vec3 area = cross(across, down) / sqrt(major + 1e-12);
    vec2 along = normalize(a > c ? vec2(major - c + 1e-12, b) : vec2(b, major - a + 1e-12));

    // As in Pinhole.filtered: the dilation keeps the size in the scene that it was fitted with (Song et al. 2024), and
    // a larger pixel adds a filter that takes from the opacity what it adds to the area (Yu et al. 2024).
    float zoom = focal / fitted.w * distance(mean, fitted.xyz) / distance(mean, eye);
    vec2 variances = vec2(major, dot(area, area)) + DILATION * zoom * zoom;
    vec2 deviations = sqrt(variances + PIXEL_FILTER * max(1.0 - zoom * zoom, 0.0));
    vec2 kept = sqrt(variances) / deviations;
    float opacity = base.a * kept.x * kept.y;

    float reach = sqrt(2.0 * log(max(255.0 * opacity, 1.0)));  // to where its alpha falls below 1/255
    if (any(greaterThan(abs(centre) - reach * deviations.x, 0.5 * size))) return;
    offset = reach * vec2((gl_VertexID & 1) * 2 - 1, (gl_VertexID & 2) - 1);
    vec2 corner = centre + mat2(along, -along.y, along.x) * (offset * deviations);
    gl_Position = vec4(corner / size * vec2(2, -2), 0, 1);

    vec3 diffuse = (base.rgb - 0.5) * (0.28209479 / 0.15);
    color = vec4(max(0.5 + diffuse + sheen(first, shape.zw, normalize(mean - eye)), 0.0), opacity);
}
