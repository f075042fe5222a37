"""Set up, run and resume one stage on TRL."""

from pathlib import Path
from typing import Any

import accelerate
import datasets
import peft
import torch
import transformers
import trl

from ...core.errors import InputError
from ...models.local.loading import base_of, read_config
from ..protocol import Stage
from .grpo import AgentGRPOTrainer

_COMPLETE = "complete"
_OURS = {
    "output_dir",
    "max_steps",
    "num_generations",
    "generation_batch_size",
    "gradient_accumulation_steps",
    "steps_per_generation",
}


class TrlTrainer:
    """`[train.options]` goes to `trl.GRPOConfig`, apart from `sampler` and `share_prefixes`."""

    def train(self, stage: Stage) -> str:
        trainer = self.build(stage)
        saved = [path.parent for path in (stage.out / "checkpoints").glob(f"checkpoint-*/{_COMPLETE}")]
        latest = max(saved, key=lambda path: int(path.name.split("-")[1]), default=None)
        trainer.train(resume_from_checkpoint=str(latest) if latest else None)
        trainer.save_model(str(stage.out / "policy"))
        trainer.accelerator.wait_for_everyone()
        trainer.accelerator.free_memory()
        return f"local/{(stage.out / 'policy').resolve()}"

    def build(self, stage: Stage) -> AgentGRPOTrainer:
        if not stage.policy.startswith("local/"):
            raise InputError(
                f"the trl trainer needs weights to train: use local/<hub id or folder>, not {stage.policy}"
            )
        source = stage.policy.removeprefix("local/")
        if hasattr(read_config(source), "vision_config") or any(case.input.images for case in stage.cases):
            raise InputError("the trl trainer trains text models on text cases. Use evolve for a task with images.")
        options = dict(stage.settings.options)
        trl_sampler = options.pop("sampler", "adaptevo") == "trl"
        share_prefixes = options.pop("share_prefixes", not torch.cuda.is_available())
        config = _config(stage, options)
        transformers.set_seed(stage.seed)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(base_of(source))
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        # TRL drops a last, short batch, so a task with few cases repeats them to fill one.
        ids = [case.id for case in stage.cases] * -(-stage.settings.cases_per_step // len(stage.cases))
        trainer = AgentGRPOTrainer(
            stage,
            trl_sampler,
            share_prefixes,
            model=_model(source, stage.settings.lora_rank, config.bf16),
            args=config,
            train_dataset=datasets.Dataset.from_dict({"prompt": ids}),
            processing_class=tokenizer,
            callbacks=[_MarkComplete()],
        )
        trainer.remove_callback(transformers.PrinterCallback)  # it writes to standard output, which is for results
        return trainer


def _config(stage: Stage, options: dict[str, Any]) -> Any:
    settings, gpu = stage.settings, torch.cuda.is_available()
    if taken := sorted(_OURS & options.keys()):
        raise InputError(f"train.options.{taken[0]}: follows from steps, cases_per_step and group_size under [train]")
    ranks = accelerate.PartialState(cpu=not gpu).num_processes
    rollouts = settings.cases_per_step * settings.group_size
    each = options.pop("per_device_train_batch_size", 1 if gpu else max(rollouts // ranks, 1))
    if rollouts % (ranks * each):
        raise InputError(
            f"cases_per_step x group_size ({rollouts}) must be a multiple of processes x batch size ({ranks * each})"
        )
    defaults = {
        "output_dir": str(stage.out / "checkpoints"),
        "max_steps": settings.steps,
        "num_generations": settings.group_size,
        "per_device_train_batch_size": each,
        "gradient_accumulation_steps": rollouts // (ranks * each),
        "learning_rate": settings.learning_rate or (2e-5 if settings.lora_rank else 1e-6),
        "lr_scheduler_type": "constant",
        "max_completion_length": 768,
        "seed": stage.seed,
        "use_cpu": not gpu,
        "bf16": gpu and torch.cuda.is_bf16_supported(),
        "activation_checkpointing": gpu,
        "disable_dropout": True,
        "ddp_find_unused_parameters": False,
        "logging_steps": 1,
        "save_steps": 5,
        "save_total_limit": 2,
        "report_to": "none",
        "disable_tqdm": True,
    }
    try:
        config = trl.GRPOConfig(**{**defaults, **options})
    except (TypeError, ValueError) as error:
        raise InputError(f"train.options: {error}") from None
    if config.num_iterations != 1:
        raise InputError("train.options.num_iterations: each batch is used once, so it must be 1")
    return config


def _model(source: str, rank: int, bf16: bool) -> Any:
    """An earlier stage's adapter is trained further, so the result is always one adapter on the original model."""
    transformers.utils.logging.disable_progress_bar()
    dtype = torch.bfloat16 if bf16 and rank else torch.float32
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(base_of(source), dtype=dtype)
    if base_of(source) != source:
        adapted = peft.PeftModel.from_pretrained(model, source, is_trainable=True)
        return adapted if rank else adapted.merge_and_unload().requires_grad_(True)
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, lora) if rank else model


class _MarkComplete(transformers.TrainerCallback):
    """A kill can leave half a checkpoint, so only a marked one is resumed from."""

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        accelerate.PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            (Path(args.output_dir) / f"checkpoint-{state.global_step}" / _COMPLETE).touch()
