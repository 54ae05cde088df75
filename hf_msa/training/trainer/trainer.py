"""The Trainer subclass that trains all models."""

import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from safetensors import SafetensorError
from torch import Tensor
from torch.utils.data import DataLoader, Sampler
from transformers import EvalPrediction, PreTrainedModel, ProgressCallback, Trainer

from hf_msa.acceleration.cuda_graphs import CUDAGraphRunner, supports_cuda_graphs
from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.common.compat import TrainerHooks
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.serialization import save_checkpoint
from hf_msa.evaluation.missing_inputs import InputMasker
from hf_msa.training.augmentation import WaveformAugmenter
from hf_msa.training.config.arguments import MSATrainingArguments
from hf_msa.training.trainer.callbacks import (
    EarlyStopping,
    EpochCallback,
    FunctionCallback,
    SaveOnValidationCallback,
    ValidationProgressCallback,
)
from hf_msa.training.trainer.dataset import CPU_DEVICE, ClipDataset
from hf_msa.training.trainer.ema import register_ema, swap_ema_weights, use_ema_weights
from hf_msa.training.trainer.lora import add_adapters, get_merged_weights, load_adapters, save_adapters
from hf_msa.training.trainer.loss_monitor import AuxiliaryLossMeter, BatchInfo, FiniteLossCheck
from hf_msa.training.trainer.param_groups import build_parameter_groups
from hf_msa.training.trainer.sample_state import SampleState
from hf_msa.training.trainer.sampler import LengthSampler
from hf_msa.training.trainer.static_gradients import StaticGradients
from hf_msa.training.trainer.unused_parameters import attach_parameters
from hf_msa.training.trainer.validation_values import save_validation_values

# The outputs of a CUDA graph are a flat dict of tensors. These key prefixes mark auxiliary losses and sample state.
AUXILIARY_LOSS_PREFIX = "loss:"
SAMPLE_STATE_PREFIX = "state:"


def disable_checkpointing(args: MSATrainingArguments, **overrides: Any) -> MSATrainingArguments:
    """Returns training arguments that save no checkpoints, for a pre-training stage or a search trial.

    Args:
        args: The training arguments, which are not modified.
        **overrides: Additional fields to set. They are not validated.

    Returns:
        A shallow copy of `args` with saving and pushing disabled.
    """
    args = copy(args)
    args.__dict__.update(save_strategy="no", push_to_hub=False, load_best_model_at_end=False, **overrides)
    return args


def _can_use_cached_states(model: MSAModel) -> bool:
    """Returns False if the model edits embeddings, or overrides a method in which `MSAModel` cannot detect edits."""
    overrides_text_encoding = type(model).encode_text is not MSAModel.encode_text
    return not (model.edits_embeddings or overrides_text_encoding or _overrides_input_handling(model))


def _overrides_input_handling(model: MSAModel) -> bool:
    return type(model).forward is not MSAModel.forward or type(model).unpack is not MSAModel.unpack


def _select_by_prefix(outputs: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in outputs.items() if name.startswith(prefix)}


class MSATrainer(TrainerHooks, Trainer):
    """Trains, evaluates and predicts on datasets of unprocessed clips.

    Adds length-grouped micro-batches, layer-wise learning rates, EMA, LoRA, CUDA graphs, caching of the output of
    frozen layers, waveform augmentation, missing-input protocols, and per-sample state to `transformers.Trainer`.

    Args:
        model: The model. LoRA adapters are added in place if `args.lora_rank` is set.
        args: The training arguments.
        processor: The processor, which converts clips to tensors and is saved with each checkpoint.
        train_dataset: The train split.
        eval_dataset: The validation split.
    """

    optimizer: Any

    def __init__(
        self,
        model: MSAModel,
        args: MSATrainingArguments,
        processor: MSAProcessor,
        train_dataset: Dataset,
        eval_dataset: Dataset,
    ) -> None:
        args.resolve_best_metric(model.task)
        if args.lora_rank:
            add_adapters(model, args.lora_rank)
        callbacks: list[Any] = [FunctionCallback(self._set_up_training, lambda: self.sample_state.apply_updates())]
        if args.save_strategy != "no":
            callbacks.append(SaveOnValidationCallback)
        super().__init__(
            model, args, eval_dataset=eval_dataset, compute_metrics=self._compute_task_metrics, callbacks=callbacks
        )
        self.label_names = ["labels"]  # the default comes from the signature of `forward`, which a model may override
        self.processor = processor
        self.loss_check = FiniteLossCheck()
        self.auxiliary_loss_meter = AuxiliaryLossMeter()
        augmenter = None
        if args.augment and "audio" in model.raw_input_encoders:
            augmenter = WaveformAugmenter(args.augment, args.augment_probability, self._get_data_seed())
            self.add_callback(EpochCallback(augmenter.set_epoch))
        self.train_dataset = self._to_clip_dataset(train_dataset, augmenter, self._create_masker("train"))
        self.eval_dataset = self._to_clip_dataset(eval_dataset, masker=self._create_masker("validation"))
        if self.train_dataset.masker:
            self.add_callback(EpochCallback(self.train_dataset.masker.set_epoch))
        self.sample_state = SampleState({}, 0, self.accelerator)
        self.graph_runner: CUDAGraphRunner | None = None
        self._exit_stack = ExitStack()
        self._resumed_checkpoint: str | None = None
        # The predictions of the latest evaluation, sorted by clip length.
        self._predictions_by_step: dict[int, np.ndarray] = {}
        if args.early_stopping_patience:
            self.add_callback(EarlyStopping(args.early_stopping_patience))
        if self.pop_callback(ProgressCallback):
            self.add_callback(ValidationProgressCallback)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `Trainer.train`, then removes the CPU kernel patches and releases the CUDA graphs."""
        with self._exit_stack, warnings.catch_warnings():
            # accelerate does not expose the DDP argument that replaces `broadcast_buffers`.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            return super().train(*args, **kwargs)

    def call_model_init(self, trial: Any = None) -> torch.nn.Module:
        """Builds the model of a search trial, with LoRA adapters if `lora_rank` is set."""
        model = super().call_model_init(trial)
        if self.args.lora_rank:
            add_adapters(model, self.args.lora_rank)
        return model

    def _set_up_training(self) -> None:
        """Runs as a callback, because `Trainer.train` replaces `self.model` in each hyperparameter search trial."""
        args = self.args
        model = self.model
        self._exit_stack.close()
        initial_state = model.start_state(self.train_dataset.labels)
        self.sample_state = SampleState(initial_state, len(self.train_dataset), self.accelerator)
        if self._resumed_checkpoint:
            self.sample_state.load_tensors(self._resumed_checkpoint)
        self._resumed_checkpoint = None
        self._exit_stack.enter_context(patch_cpu_kernels(model))
        prevents_capture = args.world_size != 1 or args.torch_compile or args.activation_checkpointing or args.lora_rank
        has_extra_inputs = self.train_dataset.metadata is not None or self.train_dataset.masker
        if args.cuda_graphs and not (prevents_capture or has_extra_inputs) and supports_cuda_graphs(model):
            self.graph_runner = CUDAGraphRunner(self._run_forward_backward, model)
            self.static_gradients = StaticGradients(model)
            self._exit_stack.callback(self._release_cuda_graphs)

    def _release_cuda_graphs(self) -> None:
        self.graph_runner = None
        del self.static_gradients

    def create_optimizer(self, model: torch.nn.Module | None = None) -> torch.optim.Optimizer:
        """Creates the optimizer with layer-wise learning rates, and with an EMA if `average_decay` is set."""
        if self.optimizer is None:
            groups = build_parameter_groups(self.model, self.args, set(self.get_decay_parameter_names(self.model)))
            optimizer_class, optimizer_kwargs = self.get_optimizer_cls_and_kwargs(self.args, self.model)
            self.optimizer = optimizer_class(groups, **optimizer_kwargs)
            if self.args.average_decay:
                register_ema(self.optimizer, self.args.average_decay)
        return self.optimizer

    # Data loading.

    def get_train_dataloader(self) -> DataLoader:
        """Returns a data loader whose order depends only on the seed and the epoch."""
        args = self.args
        dataset = self.train_dataset
        global_batch_size = self.get_total_train_batch_size(args)
        sampler = None
        if args.train_sampling_strategy != "sequential":
            sampler = LengthSampler(
                lengths=dataset.lengths if args.train_sampling_strategy == "group_by_length" else [1] * len(dataset),
                global_batch_size=global_batch_size,
                seed=self._get_data_seed(),
                get_epoch=lambda: int(self.state.epoch or 0),
            )
        batch_size = global_batch_size // (args.gradient_accumulation_steps * args.world_size)
        return self._build_dataloader(dataset, batch_size, sampler)

    def get_eval_dataloader(self, eval_dataset: Dataset | None = None) -> DataLoader:
        """Returns a data loader that is sorted by clip length, which minimizes padding."""
        dataset = self.eval_dataset if eval_dataset is None else self._to_clip_dataset(eval_dataset)
        return self._build_dataloader(dataset, self.args.eval_batch_size, np.argsort(dataset.lengths).tolist())

    def get_test_dataloader(self, test_dataset: Dataset) -> DataLoader:
        """Returns a data loader that preserves the order of `test_dataset`."""
        return self._build_dataloader(self._to_clip_dataset(test_dataset), self.args.eval_batch_size, None)

    def _build_dataloader(
        self, dataset: ClipDataset, batch_size: int, sampler: Sampler | Sequence[int] | None
    ) -> DataLoader:
        dataloader = DataLoader(
            dataset,
            batch_size,
            sampler=sampler,
            collate_fn=dataset.collate,
            num_workers=self.args.dataloader_num_workers,
            multiprocessing_context=self.args.dataloader_multiprocessing_context,
        )
        return self.accelerator.prepare(dataloader)

    def _get_data_seed(self) -> int:
        return self.args.seed if self.args.data_seed is None else self.args.data_seed

    def _create_masker(self, split: str) -> InputMasker | None:
        args = self.args
        if args.missing_protocol == "none":
            return None
        modalities = self.model.config.modalities
        tokenizer = self.processor.tokenizer
        return InputMasker(
            args.missing_protocol, args.missing_rate, modalities, tokenizer, self._get_data_seed(), split
        )

    def _to_clip_dataset(
        self,
        dataset: Dataset | ClipDataset,
        augmenter: WaveformAugmenter | None = None,
        masker: InputMasker | None = None,
    ) -> ClipDataset:
        if isinstance(dataset, ClipDataset):
            return dataset
        cache_device = CPU_DEVICE if self.args.dataloader_num_workers else self.args.device
        clip_dataset = ClipDataset(
            dataset, self.processor, cache_device, augmenter, masker, self.model.reads_complete_inputs
        )
        if masker:  # Cached states would contain the removed inputs.
            return clip_dataset
        has_encoder = isinstance(getattr(self.model, "text_encoder", None), PreTrainedModel)
        if has_encoder and self.model.config.frozen_text and _can_use_cached_states(self.model):
            with self.accelerator.autocast():
                clip_dataset.cache_text_states(self.model)
        # Only forked workers inherit the open file of the cache.
        can_share_cache = self.args.dataloader_multiprocessing_context in (None, "fork")
        if can_share_cache and not _overrides_input_handling(self.model):
            with self.accelerator.autocast():
                clip_dataset.cache_frozen_states(self.model)
        return clip_dataset

    # Training and evaluation steps.

    def training_step(self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        """Runs the forward and backward pass of one batch, with CUDA graphs if they are enabled."""
        if not self.graph_runner:
            return super().training_step(model, inputs, num_items_in_batch)
        if not model.training:
            model.train()
        self.static_gradients.attach_views()
        micro_batches = self._build_micro_batches(inputs, num_items_in_batch)
        outputs = [self.graph_runner(micro_batch) for micro_batch in micro_batches]
        return self._aggregate_outputs(inputs, micro_batches, outputs)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        """Sums the micro-batch losses. Each is divided by `num_items_in_batch`, so the sum is the batch's loss."""
        if num_items_in_batch is None:
            num_items_in_batch = inputs["labels"].numel()
        micro_batches = self._build_micro_batches(inputs, num_items_in_batch)
        outputs = [self._run_forward(model, micro_batch) for micro_batch in micro_batches]
        loss = self._aggregate_outputs(inputs, micro_batches, outputs)
        if model.training and self.args.world_size > 1 and self.args.ddp_find_unused_parameters is False:
            loss = attach_parameters(loss, self.model)
        if return_outputs:
            return loss, {"logits": torch.cat([output["logits"] for output in outputs])}
        return loss

    def prediction_step(self, model: torch.nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> tuple:
        """Returns the loss, logits and labels of one batch, in the clip order from before micro-batching."""
        if "labels" in inputs:
            loss, logits, labels = super().prediction_step(model, inputs, *args, **kwargs)
        else:
            loss = labels = None
            with torch.no_grad():
                logits = torch.cat([model(**micro_batch).logits for micro_batch in inputs["micro_batches"]])
        if logits is not None:
            logits = logits[inputs["inverse_order"]]
        if labels is not None:
            labels = labels[inputs["inverse_order"]]
        return loss, logits, labels

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        """Runs `Trainer.evaluation_loop` with the optimized CPU kernels."""
        with patch_cpu_kernels(self.model):
            return super().evaluation_loop(*args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Adds the mean auxiliary losses to each log entry that has a training loss."""
        if "loss" in logs:
            logs = logs | self.auxiliary_loss_meter.pop_means(self.accelerator)
        super().log(logs, *args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        """Returns 0: the inherited estimate iterates over all parameters per step and is invalid for these models."""
        return 0

    def _build_micro_batches(self, inputs: dict[str, Any], num_items_in_batch: Any) -> list[dict[str, Any]]:
        """Adds `labels`, `num_items_in_batch` and, if in use, the metadata and `clip_index` to each micro-batch."""
        names = ["labels", "encoded_metadata"] if "encoded_metadata" in inputs else ["labels"]
        if self.sample_state.tensors and self.model.training:
            names.append("clip_index")
        micro_batches = [dict(micro_batch) for micro_batch in inputs["micro_batches"]]
        sizes = [len(micro_batch["input_ids"]) for micro_batch in micro_batches]
        for name in names:
            for micro_batch, values in zip(micro_batches, inputs[name].split(sizes), strict=True):
                micro_batch[name] = values
        for micro_batch in micro_batches:
            micro_batch["num_items_in_batch"] = num_items_in_batch
        return micro_batches

    def _run_forward(self, model: torch.nn.Module, micro_batch: dict[str, Any]) -> dict[str, Tensor]:
        """Returns a flat dict of the loss, the logits, the auxiliary losses and the new sample state."""
        inputs = dict(micro_batch)
        num_items_in_batch = inputs.pop("num_items_in_batch")
        if "clip_index" in inputs:
            inputs["state"] = self.sample_state.tensors
        loss, output = super().compute_loss(model, inputs, return_outputs=True, num_items_in_batch=num_items_in_batch)
        outputs = {"loss": loss, "logits": output.logits}
        outputs |= {AUXILIARY_LOSS_PREFIX + name: value.detach() for name, value in (output.losses or {}).items()}
        outputs |= {SAMPLE_STATE_PREFIX + name: value.detach() for name, value in (output.new_state or {}).items()}
        return outputs

    def _run_forward_backward(self, micro_batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Runs the forward and backward pass of one micro-batch. `CUDAGraphRunner` captures this method."""
        outputs = self._run_forward(self.model, micro_batch)
        self.accelerator.backward(outputs["loss"])
        return {name: value.detach() for name, value in outputs.items() if name != "logits"}

    def _aggregate_outputs(
        self, inputs: dict[str, Any], micro_batches: list[dict[str, Any]], outputs: list[dict[str, Tensor]]
    ) -> Tensor:
        """Records the auxiliary losses and sample state of the micro-batches, and returns the sum of their losses."""
        step = None
        if self.model.training:
            step = self.state.global_step + 1
            for micro_batch, output in zip(micro_batches, outputs, strict=True):
                auxiliary_losses = _select_by_prefix(output, AUXILIARY_LOSS_PREFIX)
                self.auxiliary_loss_meter.add_losses(auxiliary_losses, len(micro_batch["labels"]))
                if "clip_index" in micro_batch:
                    new_state = _select_by_prefix(output, SAMPLE_STATE_PREFIX)
                    self.sample_state.queue_update(micro_batch["clip_index"], new_state)
        loss = sum((output["loss"] for output in outputs[1:]), start=outputs[0]["loss"])
        self.loss_check.add_loss(loss, BatchInfo(step, self.state.epoch or 0, inputs["clip_ids"]))
        return loss

    def _compute_task_metrics(self, output: EvalPrediction) -> dict[str, float]:
        self.loss_check.check_pending_losses()
        task = self.model.task
        predictions = task.activate_logits(torch.from_numpy(output.predictions)).numpy()
        if not self.eval_dataset.masker:  # The check of a reloaded checkpoint uses complete inputs.
            self._predictions_by_step = {self.state.global_step: predictions}
        metrics = task.compute_metrics(predictions, output.label_ids)
        if self.args.metric_for_best_model == "corr" and metrics["corr"] is None:
            metrics["corr"] = -1.0  # correlation is undefined for constant predictions; rank this checkpoint last
        return {name: value for name, value in metrics.items() if value is not None}

    # Checkpointing.

    def save_model(self, output_dir: str | None = None, *_: Any, **__: Any) -> None:
        """Saves a self-contained checkpoint with merged LoRA weights and without pickled training arguments."""
        if self.args.should_save:
            weights = get_merged_weights(self.model) if self.args.lora_rank else None
            save_checkpoint(self.model, self.processor, output_dir or self.args.output_dir, state_dict=weights)

    def wrap_evaluation_and_save(self) -> AbstractContextManager[None]:
        """Returns a context that applies the EMA weights if an evaluation or a save is due."""
        if not (self.control.should_evaluate or self.control.should_save):
            return nullcontext()
        self.loss_check.check_pending_losses()
        return use_ema_weights(self.optimizer)

    @contextmanager
    def wrap_checkpoint_save(self) -> Iterator[None]:
        """Deletes the partial checkpoint and raises OSError if saving fails inside the context."""
        try:
            yield
        except (OSError, RuntimeError, SafetensorError) as error:  # each serializer raises a different type on ENOSPC
            step = self.state.global_step
            shutil.rmtree(Path(self.args.output_dir, f"checkpoint-{step}"), ignore_errors=True)
            raise OSError(
                f"cannot save the checkpoint of step {step} in {self.args.output_dir} ({error}); if the disk is full, "
                "free up space and rerun the command to resume from the last checkpoint"
            ) from error

    def on_checkpoint_files_saved(self, directory: str) -> None:
        """Saves the sample state, the validation predictions and the LoRA adapters to `directory`."""
        self.sample_state.save_tensors(directory)
        if self.args.should_save:
            predictions = self._predictions_by_step.get(self.state.global_step)
            if predictions is not None:
                inverse_order = np.argsort(self.eval_dataset.lengths).argsort()
                save_validation_values(directory, predictions[inverse_order])
            if self.args.lora_rank:
                save_adapters(self.model, directory)
        # The Trainer writes trainer_state.json next, which marks the checkpoint as complete.
        self.accelerator.wait_for_everyone()

    def on_checkpoint_loaded(self, directory: str) -> None:
        """Restores the LoRA adapters and the non-EMA weights from `directory`."""
        self._resumed_checkpoint = directory
        if self.args.lora_rank:
            load_adapters(self.model, directory)
        # A checkpoint stores the EMA as the model's weights, and the training weights in the optimizer state.
        swap_ema_weights(self.optimizer)
