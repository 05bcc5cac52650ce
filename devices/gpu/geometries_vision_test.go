package gpu

func init() {
	geometries["qwen3vl"] = decoderMetadata(2560, 9728, 32, 8, 128)                                      // Qwen3-VL-4B
	geometries["qwen3vlmoe"] = decoderMetadata(2048, 6144, 32, 4, 128).With(expertMetadata(128, 8, 768)) // Qwen3-VL-30B-A3B
}
