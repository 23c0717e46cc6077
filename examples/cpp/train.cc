// Trains a deep perceptron with libtorch, inside a budget if one is given:
//
//   train [BUDGET|none [FOLDER [STEPS]]]
//
//   train               as libtorch alone would
//   train 600M          the same losses, in 600 MiB
//   train 600M run 2    stops after step 2, and leaves a checkpoint in run/
//   train 600M run      goes on from there, with the losses of a run that never stopped

#include <tierline/torch.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/init.h>
#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>
#include <torch/utils.h>

#include <cstdio>
#include <exception>
#include <optional>
#include <string>

namespace {

constexpr int kLayers = 40;
constexpr int kWidth = 1024;
constexpr int kBatch = 64;
constexpr int kSteps = 4;
constexpr int kStepsPerSave = 100;

void train(const std::optional<tierline::Checkpoints>& series, int steps) {
  torch::manual_seed(0);
  torch::nn::Sequential model;
  for (int layer = 0; layer < kLayers; ++layer) {
    const torch::nn::Linear linear(kWidth, kWidth);
    torch::nn::init::xavier_normal_(linear->weight);
    model->push_back(linear);
    model->push_back(torch::nn::Tanh());
  }
  torch::optim::AdamW optimizer(model->parameters(), torch::optim::AdamWOptions(1e-4));

  const torch::Tensor inputs = torch::randn({kBatch, kWidth});
  const torch::Tensor targets = inputs.sin();

  int step = 0;
  if (const auto latest = series ? series->latest() : std::nullopt) {
    const auto state = latest->toGenericDict();
    tierline::load_state_dict(*model, state.at("model"));
    tierline::load_state_dict(optimizer, state.at("optimizer"));
    step = static_cast<int>(state.at("step").toInt());
  }

  while (++step <= steps) {
    optimizer.zero_grad();
    const torch::Tensor loss = torch::nn::functional::mse_loss(model->forward(inputs), targets);
    loss.backward();
    optimizer.step();
    std::printf("step %d loss %.9g\n", step, loss.item<double>());

    if (series && (step % kStepsPerSave == 0 || step == steps)) {
      const auto state = tierline::dict({{"model", tierline::state_dict(*model)},
                                         {"optimizer", tierline::state_dict(optimizer)},
                                         {"step", step}});
      // Training goes on while it is written.
      const tierline::Saving saving = series->save(state, step);
      if (step == steps) saving.get();
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const bool budgeted = argc > 1 && std::string(argv[1]) != "none";
    if (budgeted) tierline::enable({.ram = tierline::Bytes::parse(argv[1])});
    std::optional<tierline::Checkpoints> series;
    if (argc > 2) series.emplace(argv[2], /*keep=*/2);
    train(series, argc > 3 ? std::stoi(argv[3]) : kSteps);
    if (budgeted) std::printf("%s\n", tierline::stats().c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    return 1;
  }
}
