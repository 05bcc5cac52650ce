package generate

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/archhost/archhost/host/internal/engine"
	"github.com/archhost/archhost/host/internal/load"
	"github.com/archhost/archhost/host/internal/text/grammar"
	"github.com/archhost/archhost/host/internal/text/toolcall"
)

// Generator generates text with one model. It is safe for concurrent use.
type Generator struct {
	model          *load.Model
	detectedSyntax *outputSyntax
	verifiedSyntax atomic.Pointer[outputSyntax] // see selectSyntax
	reasoning      *reasoningMarkers            // nil if the model does not reason
	vocabulary     *grammar.Vocabulary
	// validImages has the hashes of the images that were decoded most recently.
	validImages *lru.Cache[string, struct{}]
}

// New returns the generator for a model.
func New(model *load.Model) (*Generator, error) {
	var template string
	if model.Template != nil {
		template = model.Template.Source()
	}
	validImages, err := lru.New[string, struct{}](maxValidImageHashes)
	if err != nil {
		return nil, err
	}
	g := &Generator{model: model, validImages: validImages}
	if err := g.detectSyntaxes(template); err != nil {
		return nil, fmt.Errorf("plugin %s: %w", model.Plugin.Path, err)
	}
	if g.detectedSyntax.Reasoning != nil {
		g.reasoning, err = newReasoningMarkers(g.detectedSyntax.Syntax, model.Tokenizer)
		if err != nil {
			return nil, err
		}
	}
	g.vocabulary = grammar.NewVocabulary(model.Tokenizer)
	return g, nil
}

// SupportsReasoning reports whether the model has a syntax for reasoning.
func (g *Generator) SupportsReasoning() bool { return g.reasoning != nil }

// PreparedRequest is a validated and tokenized request. It can run any number of times.
type PreparedRequest struct {
	generator  *Generator
	request    engine.Request
	syntax     outputSyntax // empty for a raw prompt
	stops      stopConditions
	lineLimits LineLimits

	tools           []toolcall.Tool // those that may be called
	toolChoice      ToolChoice
	needsValidation map[string]bool  // by tool name; see toolcall.WriteGrammar
	grammar         *grammar.Grammar // nil leaves the answer unconstrained

	promptPhase toolcall.Phase // where the prompt ends
	// reasoningBudget is the limit on reasoning tokens, or noReasoningConstraint.
	reasoningBudget int
}

// Prepare validates, renders and tokenizes a request.
func (g *Generator) Prepare(ctx context.Context, r Request) (*PreparedRequest, error) {
	info := g.model.Engine.Info()
	if !info.Generates {
		return nil, &FieldError{"model", fmt.Errorf("%s does not generate text", g.model.Name)}
	}
	if err := validateStops(r.Stop); err != nil {
		return nil, &FieldError{"stop", err}
	}
	p := &PreparedRequest{generator: g, lineLimits: r.LineLimits, toolChoice: r.ToolChoice, reasoningBudget: noReasoningConstraint, request: engine.Request{
		ID: r.ID, Prompt: r.Prompt, Sampling: r.Sampling, IgnoreEOS: r.IgnoreEOS,
		Logprobs: r.Logprobs, TopLogprobs: r.TopLogprobs, CacheScope: r.CacheScope, NoCache: r.NoCache,
	}}
	tools, err := listCallableTools(r.Tools, r.ToolChoice, r.Format.isSet())
	if err != nil {
		return nil, err
	}
	p.tools, err = filterAllowedTools(tools, r.ToolChoice)
	if err != nil {
		return nil, err
	}
	var promptImages []*promptImage
	if len(r.Messages) > 0 {
		r = dropEmptyContinuation(r)
		prompt, err := g.encodeChatPrompt(ctx, r)
		if err != nil {
			return nil, err
		}
		p.request.Prompt = prompt.tokens
		p.request.Boundaries = prompt.boundaries
		promptImages = prompt.images
		syntax, err := g.selectSyntax(ctx, r)
		if err != nil {
			return nil, err
		}
		p.syntax = *syntax
	}
	if err := g.model.Engine.CheckLength(len(p.request.Prompt), 1); err != nil {
		return nil, err
	}
	p.request.MaxTokens = info.Context - len(p.request.Prompt)
	if r.MaxTokens > 0 {
		p.request.MaxTokens = min(r.MaxTokens, p.request.MaxTokens)
	}
	p.stops, err = p.compileStops(r.Stop)
	if err != nil {
		return nil, &FieldError{"stop", err}
	}
	if err := p.compileGrammar(r.Format, r.ToolChoice, r.Continue); err != nil {
		return nil, err
	}
	if p.grammar != nil {
		p.request.IgnoreEOS = false // a completed grammar allows only stop tokens
	}
	if p.syntax.Reasoning != nil {
		if err := p.planReasoning(ctx, r); err != nil {
			return nil, err
		}
	} else if r.Continue {
		p.promptPhase = toolcall.InAnswer
	}
	p.request.Images, err = g.loadImages(ctx, r, promptImages)
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Prompt returns the prompt's tokens.
func (p *PreparedRequest) Prompt() []int32 { return p.request.Prompt }

// Choice returns the request for one of several parallel samples. Each index gets its own seed.
func (p *PreparedRequest) Choice(index int) *PreparedRequest {
	choice := *p
	if seed := p.request.Sampling.Seed; seed != nil {
		choice.request.Sampling.Seed = new(*seed + uint64(index))
	}
	return &choice
}

// isHidden reports whether a token is left out of the text: a control token that the syntax does not use.
func (p *PreparedRequest) isHidden(token int32) bool {
	used := p.syntax.tokens
	if len(p.tools) == 0 {
		used = p.syntax.sectionTokens
	}
	return p.generator.model.Tokenizer.IsControl(token) && used[token] == ""
}

// newParser returns the output parser for one run.
func (p *PreparedRequest) newParser() *toolcall.Parser {
	return toolcall.NewParser(toolcall.Options{
		Syntax: p.syntax.Syntax, Tools: p.tools, OfferedOnly: p.toolChoice.Allowed != nil, Phase: p.promptPhase,
		TokenMarkers: slices.Collect(maps.Values(p.syntax.tokens)), Constrained: p.grammar != nil,
		// A grammar also allows markers spelled with ordinary tokens, and a model that gets the generic
		// tool prompt was not trained on their special tokens.
		MatchAnswerOnText: p.grammar != nil || p.syntax.isGeneric,
	})
}
