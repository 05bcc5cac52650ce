module example.com/gptneox

go 1.26.0

require github.com/archhost/archhost v0.0.0

replace github.com/archhost/archhost => ../..
