package cli

// commands is the kong grammar of the command line. Each command is a struct in its own file, whose fields
// are its flags, with a Run method that takes any of context.Context and *Env.
type commands struct {
	Plugins   []string `placeholder:"DIR" sep:"none" help:"Search this directory for plugins first."`
	LogLevel  string   `enum:"debug,info,warn,error" default:"info" env:"ARCHHOST_LOG_LEVEL" help:"Minimum log level: ${enum}."`
	LogFormat string   `enum:"auto,text,json" default:"auto" env:"ARCHHOST_LOG_FORMAT" help:"auto is text on a terminal and JSON elsewhere."`

	// Using a model.
	Serve serveCommand `cmd:"" default:"withargs" group:"Using a model" help:"Serve the API and the web page. A command line that starts with a flag means this."`
	Run   runCommand   `cmd:"" group:"Using a model" help:"Answer one prompt, or chat on the terminal."`

	// Model files.
	Pull    pullCommand    `cmd:"" group:"Model files" help:"Download or update models from Hugging Face, and verify and repair stored ones."`
	List    listCommand    `cmd:"" group:"Model files" help:"List the downloaded models."`
	Convert convertCommand `cmd:"" group:"Model files" help:"Write a model as GGUF or Q4NX, quantized or not."`

	// Text.
	Tokenize tokenizeCommand `cmd:"" group:"Text" help:"Encode text as token ids, or decode them."`

	// Measuring.
	Inspect    inspectCommand    `cmd:"" group:"Measuring" help:"Show a model's metadata, plugin, placement and memory, without loading it."`
	Bench      benchCommand      `cmd:"" group:"Measuring" help:"Measure prefill and decode throughput, by llama-bench's method."`
	Compare    compareCommand    `cmd:"" group:"Measuring" help:"Compare CPU throughput with llama-bench programs and with the memory bandwidth limit."`
	Perplexity perplexityCommand `cmd:"" group:"Measuring" help:"Compute the perplexity of a text, by llama-perplexity's method."`

	// Plugins.
	Plugin pluginCommands `cmd:"" group:"Plugins" help:"Write, check and manage architecture plugins."`

	// This installation.
	Devices    devicesCommand    `cmd:"" group:"This installation" help:"Show each device, or what it lacks, and test it."`
	Completion completionCommand `cmd:"" group:"This installation" help:"Print the script that completes commands and flags in a shell."`
	Complete   completeCommand   `cmd:"" hidden:""`
	Version    versionCommand    `cmd:"" group:"This installation" help:"Print the version."`
}
