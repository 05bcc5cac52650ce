package sdk

import (
	"maps"
	"math"
	"strings"
)

// ImageProcessor returns the checkpoint with the keys of its image processor's config. found is false if the image
// encoder is not to be imported: the directory has no such config, or holds an embedding model.
func (c Checkpoint) ImageProcessor() (processor Checkpoint, found bool) {
	for key := range c.values {
		found = found || strings.HasPrefix(key, "image_processor.")
	}
	return c.Section("image_processor"), found && c.PoolingType() == NoPooling
}

// ViT sets the keys that Scope.ViT reads, from transformers' usual config keys, and returns the checkpoint with the
// keys of vision_config. defaults has the values of those that the config may omit. resample is the filter that the
// plugin declares, as Pillow numbers it.
func (c Checkpoint) ViT(projectorType string, resample int, defaults Values) Checkpoint {
	processor, _ := c.ImageProcessor()
	processor.Expect("resample", resample)
	processor.Expect("do_resize", true)
	processor.Expect("do_rescale", true)
	if factor := processor.FloatOr("rescale_factor", 1.0/255); math.Abs(255*factor-1) > 1e-6 {
		c.Fail("the image processor's rescale_factor is %g, expected 1/255", factor)
	}
	if !processor.BoolOr("do_normalize", true) {
		processor.Keys = processor.With(Values{"image_mean": []float64{0, 0, 0}, "image_std": []float64{1, 1, 1}})
	}
	c.Set("clip.has_vision_encoder", true)
	c.Set("clip.projector_type", projectorType)
	c.SetVision("image_mean", processor.Floats("image_mean"))
	c.SetVision("image_std", processor.Floats("image_std"))
	c.SetVision("projection_dim", c.mapping.Keys["embedding_length"])

	c = c.Section("vision_config").WithDefaults(defaults)
	c.SetVision("image_size", c.IntOr("image_size", 224))
	c.SetVision("patch_size", c.Int("patch_size"))
	c.SetVision("embedding_length", c.Int(c.FirstKey("mm_embed_dim", "hidden_size")))
	c.SetVision("feed_forward_length", c.Int("intermediate_size"))
	c.SetVision("block_count", c.Int(c.FirstKey("depth", "num_hidden_layers")))
	c.SetVision("attention.head_count", c.Int(c.FirstKey("num_heads", "num_attention_heads")))
	c.SetVision("attention.layer_norm_epsilon", c.FloatOr(c.FirstKey("layer_norm_eps", "rms_norm_eps"), 1e-6))
	return c
}

// SetVision sets a key of the mmproj file, named without the prefix clip.vision.
func (c Checkpoint) SetVision(key string, value any) { c.Set(visionKeyPrefix+key, value) }

// Unskip is Under for an image encoder's module, which the import of the language model has skipped. Each of its
// tensors must then be mapped or skipped again.
func (c Checkpoint) Unskip(modules ...string) Checkpoint {
	inner := c.Under(modules...)
	if inner.modulePrefix == c.modulePrefix {
		c.Fail("the checkpoint has none of the modules %s", formatValue(modules))
	}
	maps.DeleteFunc(c.b.skipped, func(name string, _ bool) bool { return strings.HasPrefix(name, inner.modulePrefix) })
	return inner
}

// ForEachViTLayer calls translateLayer for each layer of the image encoder, v.blk.i, with its element of a module list.
func (c Checkpoint) ForEachViTLayer(list string, translateLayer func(layer Checkpoint)) {
	for layer := range c.Blocks(list, c.Int(c.FirstKey("depth", "num_hidden_layers"))) {
		layer.ggufPrefix = "v." + layer.ggufPrefix
		translateLayer(layer)
	}
}

// ExpectRopeBase fails unless the config's rope_theta, for which an mmproj file has no key, is absent or base.
func (c Checkpoint) ExpectRopeBase(base float64) {
	if actual := c.FloatOr(c.FirstKey("rope_parameters.rope_theta", "rope_theta"), base); actual != base {
		c.Fail("the image encoder's rope_theta is %g, expected %g", actual, base)
	}
}
