// OLMo (arXiv:2402.00838): a Llama-style decoder whose layer norms have no weights, and whose
// queries, keys and values may be clamped. It follows docs/abi.md and uses no SDK.
#include "json.h"

static int nodes;
static const char *missing_key; // a key that the model lacks

// emit writes a node and returns its index.
static int emit(int line, const char *format, ...) {
    va_list args;
    va_start(args, format);
    print(nodes ? ",{'at':'olmo.c:%d'," : "{'at':'olmo.c:%d',", line);
    print_list(format, args);
    put('}');
    va_end(args);
    return nodes++;
}

#define NODE(...) emit(__LINE__, __VA_ARGS__)
#define UNARY(op, x) NODE("'op':'" op "','in':[%d]", x)
#define BINARY(op, a, b) NODE("'op':'" op "','in':[%d,%d]", a, b)
#define NUMBER(text) NODE("'op':'constant','values':[%j]", text)

static Json key(Json keys, const char *name) { return first(field(keys, name)) ? next(first(field(keys, name))) : NULL; }

static Json required(Json value, const char *name) {
    if (!value) missing_key = name;
    return value ? value : "1";
}

static int has_tensor(Json call, const char *name) {
    for (Json t = first(field(call, "tensors")); t; t = next(t))
        if (equals(field(t, "name"), name)) return 1;
    return 0;
}

typedef struct {
    int layers, hidden_size, intermediate_size, heads, kv_heads, head_dim;
    Json epsilon;
    int frequencies, sqrt_head_dim, clip_qkv; // node indices; clip_qkv is -1 if the model does not clamp
    int fused_qkv;                  // whether attn_q, attn_k and attn_v are stored as attn_qkv
} Model;

static int linear(int layer, const char *name, int x, int outputs, int inputs) {
    return BINARY("matmul", x, NODE("'op':'weight','name':'blk.%d.%s.weight','shape':[%d,%d]", layer, name, outputs, inputs));
}

static int norm(const Model *m, int x) { return NODE("'op':'layer_norm','in':[%d],'epsilon':%j", x, m->epsilon); }

// project returns the heads of one projection. With fused_qkv, x is the output of attn_qkv, where they begin at first_head.
static int project(const Model *m, int layer, const char *name, int x, int first_head, int heads) {
    int rows = heads * m->head_dim;
    int y = m->fused_qkv ? NODE("'op':'slice','in':[%d],'start':%d,'count':%d", x, first_head * m->head_dim, rows)
                         : linear(layer, name, x, rows, m->hidden_size);
    if (m->clip_qkv >= 0) y = BINARY("maximum", BINARY("minimum", y, m->clip_qkv), BINARY("mul", m->clip_qkv, NUMBER("-1")));
    return NODE("'op':'reshape','in':[%d],'shape':[%d,%d]", y, heads, m->head_dim);
}

static int rotate(const Model *m, int x) { return NODE("'op':'rope','in':[%d,%d],'mode':'adjacent','scale':1", x, m->frequencies); }

static int attention(const Model *m, int layer, int x) {
    if (m->fused_qkv) x = linear(layer, "attn_qkv", x, (m->heads + 2 * m->kv_heads) * m->head_dim, m->hidden_size);
    int q = rotate(m, BINARY("div", project(m, layer, "attn_q", x, 0, m->heads), m->sqrt_head_dim));
    int k = NODE("'op':'store','in':[%d],'mode':'keys'", rotate(m, project(m, layer, "attn_k", x, m->heads, m->kv_heads)));
    int v = NODE("'op':'store','in':[%d],'mode':'values'", project(m, layer, "attn_v", x, m->heads + m->kv_heads, m->kv_heads));
    int y = NODE("'op':'attention','in':[%d,%d,%d],'mode':'causal','count':%d,'scale':1", q, k, v, m->head_dim);
    return linear(layer, "attn_output", NODE("'op':'reshape','in':[%d],'shape':[%d]", y, m->hidden_size), m->hidden_size, m->hidden_size);
}

static int feed_forward(const Model *m, int layer, int x) {
    int gate = UNARY("silu", linear(layer, "ffn_gate", x, m->intermediate_size, m->hidden_size));
    return linear(layer, "ffn_down", BINARY("mul", gate, linear(layer, "ffn_up", x, m->intermediate_size, m->hidden_size)), m->hidden_size, m->intermediate_size);
}

// The host does constant folding, so base^(−j/pairs) needs no math library here.
static int frequencies(Json base, int pairs) {
    int indices = NODE("'op':'constant','values':[0],'shape':[1]");
    for (int length = 1; length < pairs; length *= 2)
        indices = BINARY("concat", indices, BINARY("add", indices, NODE("'op':'constant','values':[%d]", length)));
    int j = NODE("'op':'slice','in':[%d],'count':%d", indices, pairs);
    return UNARY("exp", BINARY("mul", UNARY("log", NUMBER(base)), BINARY("div", j, NODE("'op':'constant','values':[-%d]", pairs))));
}

enum { MAX_LAYERS = 256 };

static const char *build(Json call) {
    Json keys = field(call, "keys"), base = key(keys, "rope.freq_base"), clamp = key(keys, "attention.clamp_kqv");
    Json scaling = key(keys, "rope.scaling.type"), kv_heads = key(keys, "attention.head_count_kv");
#define KEY(name) required(key(keys, name), name)
    Model m = {.layers = parse_int(KEY("block_count")), .hidden_size = parse_int(KEY("embedding_length")),
               .intermediate_size = parse_int(KEY("feed_forward_length")), .heads = parse_int(KEY("attention.head_count")),
               .epsilon = KEY("attention.layer_norm_epsilon")};
    if (scaling && !equals(scaling, "none")) return "this plugin has no rope scaling";
    if (m.layers > MAX_LAYERS || !m.heads) return "the layer count must be at most 256, and the head count at least 1";
    m.kv_heads = kv_heads ? parse_int(kv_heads) : m.heads;
    m.head_dim = m.hidden_size / m.heads;
    m.fused_qkv = has_tensor(call, "blk.0.attn_qkv.weight");
    int vocabulary = parse_int(field(call, "vocabulary")), layer_outputs[MAX_LAYERS];

    print("'graph':{'abi':1,'context':%d,'entries':[{'name':'main','nodes':[", parse_int(KEY("context_length")));
    m.frequencies = frequencies(base ? base : "10000", m.head_dim / 2);
    m.sqrt_head_dim = UNARY("sqrt", NODE("'op':'constant','values':[%d]", m.head_dim));
    m.clip_qkv = clamp && !(clamp[0] == '0' && clamp[1] != '.') ? NUMBER(clamp) : -1;
    int table = NODE("'op':'weight','name':'token_embd.weight','shape':[%d,%d]", vocabulary, m.hidden_size);
    int embedded = BINARY("gather", table, NODE("'op':'tokens','count':%d", vocabulary)), x = embedded;
    for (int b = 0; b < m.layers; b++) {
        x = BINARY("add", x, attention(&m, b, norm(&m, x)));
        x = layer_outputs[b] = BINARY("add", x, feed_forward(&m, b, norm(&m, x)));
    }
    if (has_tensor(call, "output.weight")) table = NODE("'op':'weight','name':'output.weight','shape':[%d,%d]", vocabulary, m.hidden_size);
    int logits = BINARY("matmul", norm(&m, UNARY("pick", x)), table);

    print("],'outputs':{'logits':%d,'embedded':%d", logits, embedded);
    for (int b = 0; b < m.layers; b++) print(",'blk.%d':%d", b, layer_outputs[b]);
    print("}}]}");
    return NULL;
}

static const char *import(Json call) {
    Json config = field(call, "config"), rope = field(config, "rope_parameters"), clamp = field(config, "clip_qkv");
    Json base = field(rope ? rope : config, "rope_theta"), kv_head_count = field(config, "num_key_value_heads");
#define SETTING(name) parse_int(required(field(config, name), name))
    int layers = SETTING("num_hidden_layers"), hidden_size = SETTING("hidden_size"), intermediate_size = SETTING("intermediate_size");
    int heads = SETTING("num_attention_heads"), kv_heads = kv_head_count ? parse_int(kv_head_count) : heads, vocabulary = SETTING("vocab_size");
    if (field(config, "rope_scaling") || (rope && !equals(field(rope, "rope_type"), "default"))) return "this plugin has no rope scaling";
    if (field(config, "hidden_act") && !equals(field(config, "hidden_act"), "silu")) return "this plugin has no activation but silu";
    if (layers > MAX_LAYERS || !heads) return "the layer count must be at most 256, and the head count at least 1";

    print("'mapping':{'vocabulary':%d,'keys':{'block_count':{'int':%d},'context_length':{'int':%d},'embedding_length':{'int':%d},"
          "'feed_forward_length':{'int':%d},'attention.head_count':{'int':%d},'attention.head_count_kv':{'int':%d},"
          "'attention.layer_norm_epsilon':{'float':1e-5},'attention.clamp_kqv':{'float':%j},'rope.freq_base':{'float':%j}},"
          "'tensors':{'nodes':[",
          vocabulary, layers, SETTING("max_position_embeddings"), hidden_size, intermediate_size, heads, kv_heads, clamp ? clamp : "0", base ? base : "10000");
    int head_dim = hidden_size / heads, kv_width = kv_heads * head_dim;
    enum { MATRICES = 7 };
    struct { const char *name, *module; int rows, columns, rotated_heads; } matrices[MATRICES] = {
        {"attn_q", "self_attn.q_proj", hidden_size, hidden_size, heads},  {"attn_k", "self_attn.k_proj", kv_width, hidden_size, kv_heads},
        {"attn_v", "self_attn.v_proj", kv_width, hidden_size, 0},   {"attn_output", "self_attn.o_proj", hidden_size, hidden_size, 0},
        {"ffn_gate", "mlp.gate_proj", intermediate_size, hidden_size, 0},      {"ffn_up", "mlp.up_proj", intermediate_size, hidden_size, 0},
        {"ffn_down", "mlp.down_proj", hidden_size, intermediate_size, 0},
    };
    int matrix_nodes[MAX_LAYERS * MATRICES];
    for (int i = 0; i < layers * MATRICES; i++) {
        __auto_type w = &matrices[i % MATRICES];
        matrix_nodes[i] = NODE("'op':'weight','name':'model.layers.%d.%s.weight','shape':[%d,%d]", i / MATRICES, w->module, w->rows, w->columns);
        if (w->rotated_heads) { // from transformers' NeoX-style RoPE order to GGUF's interleaved order
            int halves = NODE("'op':'reshape','in':[%d],'shape':[%d,2,%d,%d]", matrix_nodes[i], w->rotated_heads, head_dim / 2, hidden_size);
            int pairs = NODE("'op':'transpose','in':[%d],'order':[0,2,1,3]", halves);
            matrix_nodes[i] = NODE("'op':'reshape','in':[%d],'shape':[%d,%d]", pairs, w->rows, hidden_size);
        }
    }
    int untied = has_tensor(call, "lm_head.weight");
    int table = NODE("'op':'weight','name':'model.embed_tokens.weight','shape':[%d,%d]", vocabulary, hidden_size);
    int head = untied ? NODE("'op':'weight','name':'lm_head.weight','shape':[%d,%d]", vocabulary, hidden_size) : table;

    print("],'outputs':{'token_embd.weight':%d", table);
    if (untied) print(",'output.weight':%d", head);
    for (int i = 0; i < layers * MATRICES; i++) print(",'blk.%d.%s.weight':%d", i / MATRICES, matrices[i % MATRICES].name, matrix_nodes[i]);
    print("}}}");
    return NULL;
}

static const char *describe(void) {
    print("'architectures':[{'name':'olmo','model_types':['olmo'],'example':{'block_count':{'int':2},'context_length':{'int':256},"
          "'embedding_length':{'int':48},'feed_forward_length':{'int':80},'attention.head_count':{'int':4},"
          "'attention.layer_norm_epsilon':{'float':1e-5},'attention.clamp_kqv':{'float':2}}}]");
    return NULL;
}

static Json request;

// New memory is zeroed, which terminates the request string.
__attribute__((export_name("archhost_input"))) Json input(size_t size) {
    enum { PAGE = 1 << 16 };
    return request = (Json)(__builtin_wasm_memory_grow(0, size / PAGE + 1) * PAGE);
}

__attribute__((export_name("archhost_call"))) uint64_t call(void) {
    Json to_build = field(request, "build"), to_import = field(request, "import");
    print("{'abi':1,");
    const char *error = to_build ? build(to_build) : to_import ? import(to_import) : describe();
    if (missing_key || error) {
        response_length = 0;
        print(missing_key ? "{'abi':1,'error':'the model lacks the key %s'" : "{'abi':1,'error':'%s'", missing_key ? missing_key : error);
    }
    put('}');
    return (uint64_t)(uintptr_t)response << 32 | response_length;
}
