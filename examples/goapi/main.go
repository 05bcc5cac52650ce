// Command goapi answers one prompt with Archhost's Go API.
//
//	go run . hf:HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/archhost/archhost/host/inference"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: goapi MODEL PROMPT")
	}
	if err := printResponse(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func printResponse(ctx context.Context, ref, prompt string) (err error) {
	model, err := inference.Open(ctx, ref, inference.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, model.Close()) }()

	var options inference.ChatOptions
	options.MaxTokens = 100
	options.Sampling.Temperature = new(float32(0))
	for event, err := range model.Chat(ctx, []inference.Message{{Role: "user", Content: prompt}}, options) {
		if err != nil {
			return err
		}
		fmt.Print(event.Text)
	}
	fmt.Println()
	return nil
}
