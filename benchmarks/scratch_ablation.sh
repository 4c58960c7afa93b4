#!/usr/bin/env bash
# What frees PerLM from scratch: --preset=small_budget, changed one thing at a time.
#   [SEED=1] bash benchmarks/scratch_ablation.sh zh.txt OUTPUT_DIR [RECIPE...]
# The vocabulary is the text's commonest characters, which halves the cost of a step.
set -euo pipefail
export LC_ALL=C.UTF-8
text=$1 out=$2 seed=${SEED:-1}
shift 2

records() {
    [ -e "$out/$1" ] || python create_pretraining_data.py --input_file="$text" --dupe_factor=1 \
        --vocab_file="$out/vocab.txt" --output_file="$out/$1" --eval_output_file="$out/$1.eval" \
        "${@:2}"
}

train() {
    python run_pretraining.py --preset=small_budget --bert_config_file="$out/config.json" \
        --input_file="$out/$2" --eval_file="$out/$2.eval" --output_dir="$out/$1-$seed" --do_train \
        --do_eval --eval_batch_size=64 --num_train_steps=4000 --random_seed="$seed" "${@:3}"
}

mkdir -p "$out"
printf '[%s]\n' PAD UNK CLS SEP MASK > "$out/vocab.txt"
grep -o '[^[:space:]A-Z]' "$text" | sort | uniq -c | sort -rn | awk 'NR <= 2995 {print $2}' \
    >> "$out/vocab.txt"
sed s/21128/3000/ pert_lib/configs/pert_tiny_zh.json > "$out/config.json"
records perlm32 --max_seq_length=32

half=(--num_train_steps=2000 --vocab_warmup_steps=0)
[ $# -gt 0 ] || set -- preset no_vocab_loss no_sinusoids no_equal_keys no_inits mlm_first short_first
for recipe in "$@"; do
    case $recipe in
    preset) flags=() ;;
    no_vocab_loss) flags=(--vocab_warmup_steps=0) ;;
    no_sinusoids) flags=(--nosinusoidal_init) ;;
    no_equal_keys) flags=(--query_key_init_gain=0) ;;
    no_inits) flags=(--nosinusoidal_init --query_key_init_gain=0) ;;
    mlm_first)
        records mlm32 --max_seq_length=32 --objective=mlm_no_nsp
        train mlm mlm32 "${half[@]}" --objective=mlm_no_nsp --nodynamic_permutation \
            --adam_bias_correction
        flags=("${half[@]}" --init_checkpoint="$out/mlm-$seed")
        ;;
    short_first)
        records perlm16 --max_seq_length=16
        train short perlm16 "${half[@]}" --train_batch_size=128
        flags=("${half[@]}" --init_checkpoint="$out/short-$seed")
        ;;
    *) echo "Unknown recipe: $recipe" >&2 && exit 1 ;;
    esac
    train "$recipe" perlm32 "${flags[@]}"
done
grep moved_accuracy "$out"/*/eval_results.txt
